import { drawMap, drawTile, html, markOnMap, spaceFigure } from "./charts.js";

const POLL_MS = 1000, PICTURE_MS = 10_000, RATE_SAMPLES = 5, K = 8;
const ASKS = {
  user: { route: "recommend", parameter: "user", hint: "A user's id; empty for what is trending" },
  item: { route: "similar", parameter: "item", hint: "An item's id, or click the map" },
  query: { route: "search", parameter: "q", hint: "What a shopper would type" },
};
const $ = (id) => document.getElementById(id);
const count = (value) => Math.round(value).toLocaleString("en");

let key = ""; // never stored, so it goes with the tab
let asked = { kind: "user", text: "" }, asking = 0;
let readings = [], drawn = { at: 0 };

async function get(route, parameters = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(`v1/${route}?${new URLSearchParams(parameters)}`, { headers });
  $("unlock").hidden = response.status !== 401;
  const body = await response.json();
  if (response.status === 401) throw new Error(key ? "wrong key" : "locked");
  if (!response.ok) throw new Error(body.error);
  return body;
}

function showStatus(status) {
  const { quality, indices, lag, index_age_seconds: age } = status;
  readings = [...readings, { at: performance.now(), events: status.events_read }].slice(-RATE_SAMPLES);
  const first = readings[0], last = readings.at(-1);
  const rate = first === last ? null : Math.max((1000 * (last.events - first.events)) / (last.at - first.at), 0);
  drawTile("throughput", rate, (v) => `${count(v)} /s`, `${count(status.events_read)} events, ${count(status.events_rejected)} rejected`);
  drawTile("lag", lag, count, lag == null ? "known only to gyrec run" : "events not yet read");
  drawTile("freshness", age, duration, age == null ? "nothing is published" : `since generation ${status.generation} was built`);
  const lift = quality.trending_mrr ? quality.mrr / quality.trending_mrr : null;
  drawTile("quality", lift, (v) => `${v.toFixed(2)}×`,
    lift == null ? "too few events to tell" : `MRR ${quality.mrr.toFixed(3)}, trending ${quality.trending_mrr.toFixed(3)}`);
  $("totals").textContent = `${count(status.users)} users · ${count(status.items)} items`;
  const troubles = Object.entries(indices).flatMap(([name, index]) => [
    index.damaged && `${name} index is damaged`,
    index.pinned && `${name} index is rolled back`,
    index.held_back && `new ${name} index held back: ${index.held_back}`,
  ]).filter(Boolean);
  showState(troubles.join("; ") || (status.generation ? "serving" : "waiting for events"), troubles.length > 0);
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

function showState(text, bad) {
  $("state").textContent = text;
  $("state").classList.toggle("bad", bad);
}

// What is on show follows new generations now and then, and a withdrawal or a catalog change at once.
async function redraw({ indices, erasures }) {
  const shown = `${erasures} ${indices.catalog?.generation} ${indices.search?.generation} ${!indices.recommend}`;
  const generation = indices.recommend?.generation;
  if (shown === drawn.shown && (generation === drawn.generation || Date.now() - drawn.at < PICTURE_MS)) return;
  if (generation) {
    const { points } = await get("map");
    drawMap(points, (id) => choose("item", id));
    $("map-note").textContent = `${count(points.length)} trending items on their two principal axes. Results are ringed.`;
  }
  if (indices.search?.generation) {
    $("spaces").replaceChildren(...(await get("spaces")).spaces.map(spaceFigure));
    $("spaces-note").textContent = "The most clicked queries, items and ads, where queries look for items.";
  }
  drawn = { shown, generation, at: Date.now() };
  if (generation || asked.text) await ask();
}

async function ask() {
  const { kind, text } = asked, { route, parameter } = ASKS[kind], turn = ++asking;
  let items = [], note;
  try {
    const answer = await get(route, { ...(text && { [parameter]: text }), k: K, explain: true });
    items = answer.items;
    const trending = items.every((item) => item.why.every((reason) => reason.kind === "popularity"));
    const lead = !items.length ? "Nothing found" : !trending ? `For ${text}` : text ? "Nothing is known of this user, so: trending" : "Trending";
    note = `${lead} · generation ${answer.generation}`;
  } catch (error) {
    note = error.message;
  }
  if (turn !== asking) return;
  $("note").textContent = note;
  $("results").replaceChildren(...items.map((item) => resultRow(item, kind)));
  markOnMap(items.map((item) => item.item_id));
}

function resultRow({ item_id, title, score, why }, kind) {
  const name = html("button", { type: "button" }, title ?? item_id, html("small", {}, title ? item_id : ""));
  name.addEventListener("click", () => choose("item", item_id));
  const reasons = why.map((reason) => {
    const label = reason.kind === "item" ? `like ${reason.title ?? reason.key}` : reason.kind === "query" ? `“${reason.key}”` : reason.kind;
    const share = kind === "query" ? `${Math.round(100 * reason.share)}%` : `${reason.share < 0 ? "" : "+"}${reason.share.toFixed(2)}`;
    return html("span", {}, `${label} ${share}`);
  });
  return html("li", {}, name, html("span", { class: "score" }, score.toFixed(3)), html("div", { class: "why" }, ...reasons));
}

function choose(kind, text) {
  $("ask").elements.kind.value = kind;
  $("text").value = text;
  $("text").placeholder = ASKS[kind].hint;
  if (text || kind === "user") {
    asked = { kind, text };
    ask();
  }
}

async function poll() {
  try {
    const status = await get("status");
    showStatus(status);
    await redraw(status);
  } catch (error) {
    showState(error instanceof TypeError ? "unreachable" : error.message, true);
  }
  setTimeout(poll, POLL_MS);
}

$("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  choose($("ask").elements.kind.value, $("text").value);
});
$("ask").querySelector("fieldset").addEventListener("change", (event) => choose(event.target.value, ""));
$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  key = $("key").value.trim();
});
$("text").placeholder = ASKS.user.hint;
poll();
