// Keys and values reach the page only as text nodes.

const main = document.querySelector("main");
const nav = document.querySelector("nav");
const SVG = new Set(["svg", "g", "rect", "path", "text", "polyline", "svg:a"]);
const REFRESH_MS = 2000;
const BEHIND_MS = 5000;

function h(tag, attributes = {}, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", ""))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const to = (place) => `#${new URLSearchParams(place)}`;
const link = (place, text) => h("a", { href: to(place) }, text);
const number = (value) => (value == null ? "" : Math.round(value).toLocaleString("en"));
const code = (value) => h("code", {}, JSON.stringify(value));
const seconds = (ms) => (ms < 120e3 ? `${(ms / 1e3).toFixed(1)} s` : ms < 72e5 ? `${number(ms / 6e4)} min` : `${number(ms / 36e5)} h`);

function moment(ms) {
  if (!(ms < 1e14)) return "never";
  const ahead = ms - Date.now();
  const date = new Date(ms).toISOString().slice(0, 19).replace("T", " ");
  return `${date} UTC (${ahead < 0 ? `${seconds(-ahead)} ago` : `in ${seconds(ahead)}`})`;
}

function table(heads, rows, empty = "Nothing here.") {
  if (!rows.length) return h("p", {}, empty);
  const row = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("table", {}, heads && row("th", heads), rows.map((cells) => row("td", cells)));
}

async function get(path, query = {}) {
  const response = await fetch(new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname));
  // An id of 64 bits must not be rounded.
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
  const body = JSON.parse(await response.text(), exact);
  if (!response.ok) throw new Error(body.error);
  return body;
}

function plot(values) {
  const [width, height, top] = [120, 22, Math.max(...values, 1e-9)];
  const points = values.map((value, i) => `${(i * width) / (values.length - 1 || 1)},${height - 1 - (value / top) * (height - 2)}`);
  return h("svg", { class: "plot", width, height }, h("polyline", { points: points.join(" ") }));
}

function diagram(status) {
  const { nodes, edges } = status.diagram;
  const [width, height, gapX, gapY] = [200, 74, 44, 14];
  const column = Object.fromEntries(nodes.map((node) => [node.id, 0]));
  for (const _ of nodes) for (const [from, into] of edges) column[into] = Math.max(column[into], column[from] + 1);
  const filled = [];
  const at = {};
  for (const { id } of nodes) {
    const row = (filled[column[id]] = (filled[column[id]] ?? -1) + 1);
    at[id] = [1 + column[id] * (width + gapX), 1 + row * (height + gapY)];
  }
  const wires = edges.map(([from, into]) => {
    const [x, y, x2, y2] = [at[from][0] + width, at[from][1] + height / 2, at[into][0], at[into][1] + height / 2];
    return h("path", { d: `M${x} ${y}C${x + gapX / 2} ${y} ${x2 - gapX / 2} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4` });
  });
  const short = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
  const boxes = nodes.map(({ id, name, kind }) => {
    const own = id.startsWith("in:") ? `read(${name}): ` : `${name}: `;
    const counts = Object.entries(status.counts).filter(([label]) => label.startsWith(own));
    const lines = [
      kind === "topic" ? `${number(status.traffic[id] ?? 0)} ${id.startsWith("in:") ? "read" : "written"}` : kind,
      ...counts.map(([label, count]) => `${number(count)} ${label.slice(own.length)}`),
    ];
    const box = h("g", { transform: `translate(${at[id]})` },
      h("rect", { width, height, rx: kind === "topic" ? 18 : 4 }),
      h("text", { x: 14, y: 21, class: "name" }, short(name, 21)),
      lines.slice(0, 3).map((line, i) => h("text", { x: 14, y: 38 + 14 * i, class: line.endsWith("dead letters") ? "bad" : "" }, line.slice(0, 30))));
    const isTable = kind !== "topic" && status.tables.some((other) => other.name === name);
    return isTable ? h("svg:a", { href: to({ flow: status.name, table: name }) }, box) : box;
  });
  const size = { width: filled.length * (width + gapX) - gapX + 2, height: (Math.max(...filled) + 1) * (height + gapY) };
  return h("div", { class: "diagram" }, h("svg", size, wires, boxes));
}

const health = ({ status, problem }) => h("span", { class: status === "running" ? "" : "bad" }, problem ? `${status}: ${problem}` : status);

function overview(status) {
  const total = status.partitions.reduce((sum, partition) => sum + (partition.handled ?? 0), 0);
  const rows = status.partitions.map((partition) => {
    const { history, clock_ms: clock } = partition;
    const rates = history.slice(1).map(([time, handled], i) => Math.max(0, (1000 * (handled - history[i][1])) / (time - history[i][0])));
    return [
      String(partition.partition),
      partition.owner ?? "",
      health(partition),
      `${((100 * (partition.handled ?? 0)) / (total || 1)).toFixed(1)}%`,
      [plot(rates), number(rates.at(-1))],
      [plot(history.map((sample) => sample[2])), number(partition.lag)],
      [plot(history.map((sample) => (sample[3] ? sample[0] - sample[3] : 0))), clock ? seconds(Math.max(0, Date.now() - clock)) : ""],
    ];
  });
  const counts = Object.entries(status.counts).map(([label, count]) => [label, number(count)]);
  return [
    h("h2", {}, status.name),
    diagram(status),
    h("h2", {}, "Partitions ", h("small", {}, "plots show up to ten minutes")),
    table(["#", "Owner", "Status", "Share of load", "Records/s", "Lag", "Clock behind by"], rows),
    h("h2", {}, "Set aside"),
    table(null, counts, "Nothing has been dropped or has failed."),
  ];
}

function search(label, name, value, place) {
  const form = h("form", {}, h("input", { name, value, placeholder: label, "aria-label": label }), h("button", {}, "Search"));
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = to({ ...place, [name]: form.elements[name].value });
  };
  return form;
}

async function tablePage(status, { flow, table: name, prefix = "", after, by }) {
  const isGather = status.tables.some((other) => other.name === name && other.kind.startsWith("gather"));
  const title = h("h2", {}, `${name} `, isGather && h("small", {}, by ? link({ flow, table: name }, "all keys") : link({ flow, table: name, by: "deadline" }, "open groups by deadline")));
  const key = (item) => link({ flow, key: item.key }, item.key || "(empty)");
  if (by) {
    const { items, searched_ms: searched } = await get(`flows/${flow}/deadlines`, { name });
    const rows = items.map((item) => [key(item), moment(item.state.deadline_ms), item.state.deadline_reason, number(item.state.count), item.state.missing.join(", ")]);
    return [title, table(["Key", "Deadline", "By", "Members", "Missing"], rows, "No open group was found."),
      searched && h("p", { class: "bad" }, `The search ran out of time. Groups due after ${moment(searched)} may be missing.`)];
  }
  const { items, reached } = await get(`flows/${flow}/table`, { name, prefix, ...(after == null ? {} : { after }) });
  return [title, search("Key prefix", "prefix", prefix, { flow, table: name }),
    table(["Key", "State"], items.map((item) => [key(item), code(item.state)]), reached == null ? "No keys." : "No keys in this stretch."),
    reached != null && link({ flow, table: name, prefix, after: reached }, "Next page")];
}

async function keyPage(_, { flow, key }) {
  const story = await get(`flows/${flow}/key`, { key });
  const fact = ([name, value]) => [
    name.replace(/_ms$/, "").replaceAll("_", " "),
    name.endsWith("_ms") ? moment(value) : name === "members" ? value.map((member) => h("div", {}, code(member))) : code(value),
  ];
  const steps = story.steps.flatMap(({ name, kind, state }) => [
    h("h2", {}, `${name} `, h("small", {}, kind)),
    kind === "table" ? code(state) : table(null, Object.entries(state).filter(([, value]) => value && value.length !== 0).map(fact)),
  ]);
  const { owner, slowest } = story;
  const behind = Date.now() - (owner.clock_ms ?? 0);
  return [
    h("h2", {}, "Key ", code(key)),
    h("p", {}, `Partition ${owner.partition} on ${owner.owner} is `, health(owner), ". ",
      behind < BEHIND_MS ? `Its clock is ${seconds(Math.max(0, behind))} behind, which is normal.`
        : h("span", { class: "bad" }, `Its clock is held back by partition ${slowest.partition}, which is `, health(slowest), ` with a lag of ${number(slowest.lag) || "?"}.`)),
    steps.length ? steps : h("p", {}, "No step holds anything for this key."),
    story.dead_letters.length > 0 && [h("h2", {}, "Its recent dead letters"), letters(flow, story.dead_letters)],
  ];
}

function letters(flow, items) {
  const rows = items.map(({ id, time_ms: time, step, reason, error, routing_key: key, origin, value }) => [
    id, moment(time), step, `${reason}: ${error}`,
    key == null ? "" : link({ flow, key }, key),
    origin ? `${origin.topic} ${origin.partition}:${origin.offset}` : "",
    h("code", {}, value ?? ""),
  ]);
  return table(["Id", "Written", "Step", "Reason", "Key", "Origin", "Value"], rows, "There are none.");
}

async function lettersPage(_, { flow }) {
  const { items } = await get(`flows/${flow}/dead-letters`, { limit: 100 });
  return [h("h2", {}, "Latest dead letters"), letters(flow, items)];
}

let shown = 0;
let timer;

async function show() {
  clearTimeout(timer);
  const turn = ++shown;
  const place = here();
  let content;
  try {
    const flows = await get("flows");
    const flow = (place.flow ??= flows[0]);
    if (!flow) throw new Error("This app has no flow.");
    const status = await get(`flows/${flow}/status`);
    const links = [
      ...flows.map((name) => link({ flow: name }, name)),
      ...status.tables.map(({ name }) => link({ flow, table: name }, name)),
      link({ flow, letters: 1 }, "dead letters"),
    ];
    links.find((a) => a.hash === to(place))?.setAttribute("aria-current", "page");
    nav.replaceChildren(...links);
    const page = "key" in place ? keyPage : place.table ? tablePage : place.letters ? lettersPage : overview;
    content = await page(status, place);
    if (page === overview && turn === shown) timer = setTimeout(show, REFRESH_MS);
  } catch (error) {
    content = [h("p", { class: "bad", role: "alert" }, error.message)];
    if (turn === shown) timer = setTimeout(show, REFRESH_MS);
  }
  if (turn === shown) main.replaceChildren(...content.flat().filter(Boolean));
}

document.querySelector("header form").onsubmit = (event) => {
  event.preventDefault();
  const { flow } = here();
  location.hash = to({ ...(flow && { flow }), key: event.target.elements.key.value });
};
addEventListener("hashchange", show);
show();
