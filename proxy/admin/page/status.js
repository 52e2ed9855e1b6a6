// Asks the proxy for its figures each second while the page is in view, and draws them.

import { Chart, linear, logarithmic } from "./chart.js";
import { dependencies, queues } from "./checks.js";
import { count, duration, element, percent, plural } from "./format.js";

const EVERY = 1000;
const PATIENCE = 5000;
const TIERS = ["Local", "Redis", "Database"];

const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

const charts = {
  throughput: new Chart("throughput", { reads: "Reads", writes: "Writes", passthrough: "Passed on", errors: "Errors" }, count, linear(10)),
  ratio: new Chart("ratio", { local: "Local", redis: "Redis", database: "Database" }, percent, linear(1)),
  latency: new Chart("latency", { reads: "Reads p99", median: "Reads p50", writes: "Writes p99" }, duration, logarithmic(1e-5)),
};

async function get(path) {
  // Not relative to the document's URL, which may hold a password that fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(PATIENCE) });
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
  return response.json();
}

function quantile(q, buckets, bounds) {
  let left = q * sum(buckets);
  if (left === 0) return NaN;
  for (const [i, bound] of bounds.entries()) {
    const floor = bounds[i - 1] ?? 0;
    if (left <= buckets[i]) return floor + (left / buckets[i]) * (bound - floor);
    left -= buckets[i];
  }
  return bounds.at(-1);
}

// A restart or a reload resets counters, and a pause would be averaged over.
function follows(now, before) {
  const [a, b] = [now.figures, before?.figures];
  return b && now.at - before.at < PATIENCE + EVERY && a.reloads_total[""] === b.reloads_total[""] &&
    a.uptime_seconds[""] >= b.uptime_seconds[""] && a.commands_total[""] >= b.commands_total[""];
}

function leaveGap() {
  for (const chart of Object.values(charts)) chart.add(NaN, {});
}

function drawCharts(now, before) {
  const grown = (of) => Math.max(of(now) - of(before), 0);
  const rate = (of) => (1000 * grown(of)) / (now.at - before.at);
  const commands = (kind) => rate((s) => sum(s.latency[kind]));
  charts.throughput.add(rate((s) => s.figures.commands_total[""]), {
    reads: commands("read"), writes: commands("write"), passthrough: commands("passthrough"),
    errors: rate((s) => sum(Object.values(s.figures.errors_total))),
  });

  const [local, redis, database] = TIERS.map((tier) => grown((s) => sum([...s.mappings, s.others].map((m) => m[tier]))));
  const reads = local + redis + database;
  charts.ratio.add((local + redis) / reads, { local: local / reads, redis: redis / reads, database: database / reads });

  const within = (q, kind) => quantile(q, now.latency[kind].map((_, i) => grown((s) => s.latency[kind][i])), now.bounds);
  charts.latency.add(within(0.99, "read"), { reads: within(0.99, "read"), median: within(0.5, "read"), writes: within(0.99, "write") });
}

// update keeps the nodes that are unchanged, and with them a selection or a screen reader's place.
function update(parent, nodes) {
  nodes.forEach((node, i) => {
    const old = parent.children[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastElementChild.remove();
}

function drawChecks(id, checks) {
  update(byId(id), checks.map(([name, tone, verdict, details]) =>
    element("li", tone, element("span", "", name), element("span", "quiet", details), element("span", "pill", verdict))));
  return checks;
}

function mappingRow(name, m) {
  const reads = m.Local + m.Redis + m.Database;
  const bar = element("div", "bar", ...TIERS.map((tier) => {
    const part = element("span", tier.toLowerCase());
    part.style.width = `${(100 * m[tier]) / (reads || 1)}%`;
    return part;
  }));
  bar.role = "img";
  bar.title = TIERS.map((tier) => `${tier} ${count(m[tier])}`).join(", ");
  const head = element("th", "", name);
  head.scope = "row";
  const cells = [reads ? percent((m.Local + m.Redis) / reads) : "–", count(reads), count(m.Written)];
  return element("tr", "", head, element("td", "split", bar), ...cells.map((text) => element("td", "", text)));
}

function drawMappings({ mappings, others, figures }) {
  const rows = mappings.map((m) => mappingRow(element("code", "", m.Pattern), m));
  const more = figures.mappings[""] - mappings.length;
  if (more > 0) rows.push(mappingRow(`${count(more)} more`, others));
  update(byId("mappings"), rows);
  byId("key").placeholder = mappings[0]?.Pattern.replace(/\{.*?\}/g, "1") ?? "";
}

function setState(tone, text, stale) {
  const state = byId("state");
  state.className = `pill ${tone}`;
  if (state.textContent !== text) state.textContent = text; // or it would be announced again
  document.querySelector("main").classList.toggle("stale", stale);
}

function draw(now, before) {
  const f = now.figures;
  byId("about").textContent = [
    location.host, Object.keys(f.build_info)[0], `up ${duration(f.uptime_seconds[""])}`, plural(f.connections[""], "client"),
  ].join(" · ");
  if (follows(now, before)) drawCharts(now, before);
  else leaveGap();
  drawMappings(now);
  const tones = [...drawChecks("dependencies", dependencies(now)), ...drawChecks("queues", queues(now))].map(([, tone]) => tone);
  const worst = ["bad", "warn"].find((tone) => tones.includes(tone));
  setState(worst ?? "good", worst ? "Needs attention" : "Healthy", false);
}

async function poll() {
  for (let before; ; ) {
    const pause = new Promise((resolve) => setTimeout(resolve, EVERY));
    try {
      if (!document.hidden) {
        const now = { ...(await get("status.json")), at: performance.now() };
        draw(now, before);
        before = now;
      }
    } catch (error) {
      before = undefined;
      leaveGap();
      const refused = error.status === 401 || error.status === 403;
      setState("bad", refused ? "Not allowed: reload to log in" : error.status === 503 ? "Starting" : "The proxy does not answer", true);
      if (refused) return; // each try would ask for the password again
    }
    await pause;
  }
}

function describe(e) {
  const cached = e.tier !== "database";
  const where = { local: "In this proxy", redis: "In Redis", database: "Not cached" }[e.tier];
  const rows = [
    ["Mapping", element("code", "", e.mapping)],
    ["Table", element("code", "", e.table)],
    ["Tier", element("span", `pill ${e.tier}`, e.tier), " ", element("span", "quiet", where)],
    ["Age", cached ? duration(e.age_seconds) : "–"],
    ["Plain SQL", {
      feed: "Seen at once: a feed vouches for it",
      nothing: `Seen within ${duration(e.max_staleness_seconds)}: no feed vouches for it`,
      "changes: off": "Not expected, under changes: off",
    }[e.vouched_by]],
  ];
  return [
    element("dl", "", ...rows.flatMap(([name, ...value]) => [element("dt", "", name), element("dd", "", ...value)])),
    element("code", "sql", e.sql),
  ];
}

let asked = 0;
byId("explain").addEventListener("submit", async (event) => {
  event.preventDefault();
  const turn = ++asked;
  const nodes = await get(`explain.json?${new URLSearchParams({ key: byId("key").value })}`)
    .then(describe, (error) => [element("p", "bad", error.status ? error.message : "The proxy does not answer.")]);
  if (turn === asked) byId("explanation").replaceChildren(...nodes);
});

poll();
