FROM python:3.12-slim
WORKDIR /app
COPY . .
RUN pip install --no-cache-dir -c constraints.txt '.[postgres]' && useradd --create-home worker \
    && install -d -o worker /data
USER worker
ENTRYPOINT ["faust", "--datadir", "/data"]
