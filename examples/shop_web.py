"""The shop's front end, which is no worker: `uvicorn examples.shop_web:api`."""

import contextlib
import os
from collections.abc import AsyncIterator

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse

from examples.shop import LOOK_UP, PLACE, RESTOCKS, Items, Lookup, Order, Refused, Status
from ingather import Client, CommandFailed, OutcomeUnknown

client = Client(os.environ.get("BROKER_URL", "127.0.0.1:9092"))


@contextlib.asynccontextmanager
async def connected(_: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


api = FastAPI(lifespan=connected)


@api.exception_handler(OutcomeUnknown)
def unknown(_: Request, error: OutcomeUnknown) -> JSONResponse:
    return JSONResponse({"detail": "No answer yet. Send the same request again."}, 504)


@api.exception_handler(CommandFailed)
def failed(_: Request, error: CommandFailed) -> JSONResponse:
    return JSONResponse({"detail": error.cause}, 409)


@api.post("/restocks", status_code=202)
async def restock(items: Items) -> None:
    await client.send(RESTOCKS, items)


@api.post("/orders", status_code=202)
async def place(order: Order) -> Status:
    reply = await client.call(PLACE, order, id=order.id)
    if isinstance(reply, Refused):
        raise HTTPException(409, reply.reason)
    return reply


@api.get("/orders/{id}")
async def look_up(id: str) -> Status:
    reply = await client.call(LOOK_UP, Lookup(order=id))
    if isinstance(reply, Refused):
        raise HTTPException(404, reply.reason)
    return reply
