/* The controls around the ladder: the filter, the overview and the details. */

const MOST_SUGGESTIONS = 1000;
/* The checkbox that hides each tone. Trouble and errors have none. */
const GROUPS = { setup: "setup", post: "post", packet: "packet", answer: "packet", completion: "completion" };

const data = JSON.parse(byId("events").textContent);
const model = new Model(data.events);
const ladder = new Ladder(model, { onChoose: choose, onLane: showOnly, onMove: drawOverview });
const checkboxes = [...byId("groups").querySelectorAll("input")];
let bars = [];

const isTrouble = (entry) => entry.tone === "trouble" || entry.tone === "error";

/* The QPs that the filter asks for, in hexadecimal or decimal, or null for all. */
function wantedQps() {
  const numbers = new Set(byId("qp").value.split(/[\s,]+/).filter(Boolean).map(Number));
  if (!numbers.size) return null;

  const named = model.qps.filter((qp) => numbers.has(qp.number));
  if (!byId("peers").checked) return named;

  const peers = new Set(named.flatMap((qp) => [...qp.peers]));
  return model.qps.filter((qp) => numbers.has(qp.number) || peers.has(qp.number));
}

function applyFilter() {
  const wanted = wantedQps();
  const qps = new Set(wanted ?? model.qps);
  const processes = new Set(wanted?.map((qp) => qp.process) ?? model.processes);
  const hidden = new Set(checkboxes.filter((box) => !box.checked).map((box) => box.value));
  const rows = model.entries.filter((entry) => !hidden.has(GROUPS[entry.tone]) &&
    (entry.qp ? qps.has(entry.qp) : processes.has(entry.process)));

  byId("qp").setCustomValidity(wanted?.length === 0 ? "There is no such QP." : "");
  byId("shown").value = rows.length < model.entries.length ? `${count(rows.length)} shown` : "";
  byId("previous").disabled = byId("next").disabled = !rows.some(isTrouble);
  countBars(rows);
  ladder.show(rows, [...qps], [...processes].sort((a, b) => a.header.t - b.header.t));
}

function showOnly(qps) {
  byId("qp").value = qps.map((qp) => hex(qp.number)).join(" ");
  applyFilter();
}

function choose(entry) {
  if (!entry) return;
  ladder.chosen = entry;
  /* The filter gives way to an entry that it hides. */
  if (entry.row < 0) {
    for (const box of checkboxes) box.checked ||= box.value === GROUPS[entry.tone];
    applyFilter();
  }
  if (entry.row < 0) showOnly([]);
  ladder.reveal(entry);
  byId("details").className = entry.tone;
  byId("details").replaceChildren(...describe(entry));
}

/* The next row in that direction that passes the test, from the chosen one if that is in view. */
function step(direction, passes = () => true) {
  const { rows, chosen, top, fitting } = ladder;
  let row = chosen?.row >= top && chosen.row < top + fitting ? chosen.row + direction : top;

  while (rows[row] && !passes(rows[row])) row += direction;
  choose(rows[row]);
}

function button(text, onclick) {
  return Object.assign(element("button", "", text), { onclick });
}

function postOf({ event, process, qp, index }) {
  if (event.e !== "done") return null;
  return model.entries.findLast((other) => other.index < index && other.event.e === "post" &&
    other.process === process && (other.qp ?? qp) === qp &&
    other.event.wr === event.wr && other.event.op === event.op);
}

function links(entry) {
  const link = (what, other) => other && button(
    `${what} ${duration(Math.abs(other.time - entry.time))} ${other.time > entry.time ? "later" : "earlier"}`,
    () => choose(other));

  return [
    link("Sent", entry.sender),
    link("Arrived", entry.arrivals?.find((arrival) => arrival.event.e === "rx")),
    link("Dropped", entry.losses?.[0]),
    link("This wr_id was last posted", postOf(entry)),
    entry.qp && button(`Filter by QP ${hex(entry.qp.number)}`, () => showOnly([entry.qp])),
  ];
}

function describe(entry) {
  const { title, meaning } = wordsFor(entry.event);
  const { name, pid } = entry.process.header;
  const fields = [["time", `${(entry.time / 1e6).toFixed(6)} ms`], ["process", `${name} ${pid}`]];

  for (const [key, value] of Object.entries(entry.event)) {
    const field = FIELDS.has(key) ? FIELDS.get(key) : [key, String];
    if (field) fields.push([field[0], field[1](value)]);
  }
  return [
    element("h2", "", title),
    entry.explanation && element("p", "explanation", entry.explanation),
    meaning && element("p", "hint", meaning),
    element("dl", "", ...fields.flatMap(([key, value]) => [element("dt", "", key), element("dd", "", value)])),
    ...links(entry),
  ].filter(Boolean);
}

function welcome() {
  const error = model.firstError;
  const hint = "Click an event for its details. Keys: j and k step through events, n and p through " +
    "trouble, and e goes to the first error.";

  byId("details").className = error ? "error" : "completion";
  byId("details").replaceChildren(...[
    element("h2", "", error ? "The first error" : "No errors"),
    error && element("p", "explanation", error.explanation ?? wordsFor(error.event).title),
    error && button(`Go there, at ${duration(error.time)}`, () => choose(error)),
    data.damaged && element("p", "explanation trouble",
      `Left out: ${plural(data.damaged, "line")} of the trace, damaged or cut short.`),
    data.earlier && element("p", "hint", `Left out by --last: ${plural(data.earlier, "event")}.`),
    element("p", "hint", hint),
  ].filter(Boolean));
}

const BAR_WIDTH = 3;
const barAt = (time) => Math.floor(time / (model.length + 1) * bars.length);

function countBars(rows) {
  bars = Array.from({ length: Math.max(byId("overview").clientWidth / BAR_WIDTH, 1) },
    () => ({ events: 0, mark: null }));
  for (const entry of rows) {
    const bar = bars[barAt(entry.time)];
    bar.events++;
    if (isTrouble(entry) && bar.mark !== "error") bar.mark = entry.tone;
  }
}

/* Unlike the ladder, it is true to time. */
function drawOverview(visible) {
  const canvas = byId("overview"), pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const height = canvas.clientHeight, most = Math.max(...bars.map((bar) => bar.events));
  const fill = (colour, bar, y, barCount, tall) => {
    pen.fillStyle = style.getPropertyValue(`--${colour}`);
    pen.fillRect(bar * BAR_WIDTH, y, barCount * BAR_WIDTH - 1, tall);
  };

  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  if (visible.length) {
    const first = barAt(visible[0].time);
    fill("chosen", first - 1, 0, barAt(visible.at(-1).time) - first + 3, height);
  }
  bars.forEach(({ events, mark }, bar) => {
    const tall = Math.ceil((height - 10) * Math.sqrt(events / most));
    if (events) fill("packet", bar, height - tall, 1, tall);
    if (mark) fill(mark, bar, 1, 1, 7);
  });
}

function introduce() {
  const names = [...new Set(model.processes.map((process) => process.header.name))].join(", ");
  const errors = model.entries.filter((entry) => entry.tone === "error").length;

  document.title = `${names} · verbatim trace`;
  byId("programs").textContent = names;
  byId("summary").textContent = joined(plural(model.processes.length, "process", "processes"),
    plural(model.qps.length, "QP"), plural(model.entries.length, "event"), duration(model.length),
    plural(errors, "error"));
  byId("to-error").disabled = !model.firstError;
  byId("qps").append(...model.qps.slice(0, MOST_SUGGESTIONS).map(({ number, process, type }) =>
    new Option(joined(`${process.header.name} ${process.header.pid}`, type), hex(number))));
}

const KEYS = {
  e: () => choose(model.firstError),
  j: () => step(1),
  k: () => step(-1),
  n: () => step(1, isTrouble),
  p: () => step(-1, isTrouble),
};

byId("to-error").onclick = KEYS.e;
byId("next").onclick = KEYS.n;
byId("previous").onclick = KEYS.p;
for (const input of [byId("qp"), byId("peers"), ...checkboxes]) input.oninput = applyFilter;
byId("overview").onclick = ({ offsetX }) => {
  const bar = Math.floor(offsetX / BAR_WIDTH), { rows } = ladder;
  ladder.scrollTo(firstIndex(rows.length, (row) => barAt(rows[row].time) >= bar));
};
onkeydown = (press) => {
  if (press.target !== byId("qp") && !press.ctrlKey && !press.metaKey && !press.altKey) KEYS[press.key]?.();
};
onresize = applyFilter;

introduce();
welcome();
applyFilter();
byId("scroller").focus();
if (location.hash === "#first-error") KEYS.e();
