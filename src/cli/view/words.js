/* How events are put into words. All of it reaches the page as text, never as markup. */

const FLUSHED = 5;

/* Numbers that do not fit a double come as strings. */
const hex = (number) => (/^\d+$/.test(number) ? "0x" + BigInt(number).toString(16) : `${number}`);
const count = (number) => number.toLocaleString("en");
const plural = (number, one, many = one + "s") => `${count(number)} ${number === 1 ? one : many}`;
const joined = (...parts) => parts.filter(Boolean).join(" · ");

function size(bytes) {
  if (bytes === undefined) return "";
  if (bytes && bytes % 2 ** 20 === 0) return `${bytes / 2 ** 20} MiB`;
  return bytes && bytes % 1024 === 0 ? `${bytes / 1024} KiB` : `${bytes} B`;
}

function duration(nanoseconds) {
  const [unit, name] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]]
    .find(([step]) => Math.abs(nanoseconds) >= step || step === 1);
  const number = nanoseconds / unit;
  return `${number.toFixed(unit > 1 && Math.abs(number) < 100 ? 1 : 0)} ${name}`;
}

const workId = (wr) => `wr ${wr >= 2 ** 32 ? hex(wr) : wr}`;
const packetName = (e) => (e.nak ? `NAK ${e.nak}` : joined(e.op) + (e.part && !e.again ? ` ${e.part}` : ""));
const psns = (e) => e.psn !== undefined && `PSN ${e.psn}${e.packets ? ` ×${e.packets}` : ""}`;
const retries = (e) => joined(psns(e), `${e.left} left`);
const isAnswer = (e) => /ACK|NAK|response/.test(e.op);

function object(e, ofQp, ofRegion) {
  return e.qp === undefined
    ? ["setup", ofRegion, joined(size(e.len), `rkey ${hex(e.rkey)}`)]
    : ["setup", ofQp, joined(e.type, e.device)];
}

function packet(e) {
  const tone = e.nak || e.again ? "trouble" : isAnswer(e) ? "answer" : "packet";
  return [tone, packetName(e) + (e.again ? " again" : ""), joined(psns(e), size(e.len))];
}

function completion(e) {
  if (!e.status) return ["completion", `${e.op} done`, joined(workId(e.wr), size(e.len))];
  if (e.status === FLUSHED) return ["flush", `${e.op} flushed`, workId(e.wr)];
  return ["error", `${e.op} failed`, joined(`status ${e.status}`, workId(e.wr))];
}

function change(e) {
  const note = e.discards ? `discards ${plural(e.discards, "request")}`
    : e.peer !== undefined ? `peer ${hex(e.peer)}` : "";
  const tone = e.to === "RESET" ? "trouble" : e.to === "ERR" || e.to === "SQE" ? "flush" : "setup";
  return [tone, `${e.from} → ${e.to}`, note];
}

const trouble = (title, note = (e) => e.cause) => (e) => ["trouble", title, note(e)];

/* For each kind of event: its tone, title and note, and what it means. */
const KINDS = new Map(Object.entries({
  "process": [(e) => ["setup", "device opened", `pid ${e.pid}`]],
  "create": [(e) => object(e, "QP created", "region registered")],
  "destroy": [(e) => object(e, "QP destroyed", "region deregistered")],
  "unmap": [trouble("memory unmapped", (e) => `rkey ${hex(e.rkey)}`),
    "The program unmapped memory that was still registered."],
  "state": [change],
  "post": [(e) => ["post", `post ${e.op}`, joined(workId(e.wr), size(e.len))]],
  "tx": [packet, "Left the QP."],
  "rx": [packet, "Reached the QP."],
  "done": [completion],
  "failure": [(e) => ["error", "QP failed", e.cause]],
  "explanation": [trouble("note", (e) => e.text)],
  "rule": [trouble("rule", (e) => joined(e.rule, psns(e))), "A fault rule fired."],
  "drop": [trouble("dropped"), "The device discarded a packet, and told nobody."],
  "no-route": [trouble("no route", psns), "No process or interface can take the packet."],
  "refuse": [trouble("refuses"), "The responder will not execute the request, and sends a fatal NAK."],
  "delayed": [trouble("timer starts over", psns), "The peer has yet to read the request. No retry is spent."],
  "duplicate": [trouble("duplicate"), "The request has been executed before, and is only answered."],
  "gap": [trouble("gap in PSNs", () => ""), "A request is missing, so the responder sends a NAK."],
  "not-ready": [trouble("not ready"), "The responder cannot take the request yet: RNR NAK."],
  "timeout": [trouble("timeout", retries), "No answer came in time. This costs a retry."],
  "probe": [trouble("probe", psns), "Sent again ahead of the timeout, at no cost in retries."],
  "retry": [trouble("go back", retries), "A packet is known to be lost. This costs a retry."],
  "rnr-wait": [trouble("RNR timer", retries),
    "The requester waits for its peer's min_rnr_timer. With rnr_retry 7 it never gives up."],
  "stall": [trouble("stall"), "The QP steps aside, and the others go on."],
  "resume": [trouble("resumes"), "The stall is over."],
  "stale": [trouble("stale"), "The stale guard refused what hardware would have accepted."],
  "ecn": [trouble("ECN mark"), "A packet arrived with a mark of congestion."],
  "cnp-tx": [trouble("CNP sent"), "The peer is asked to slow down."],
  "cnp-rx": [trouble("CNP received"), "The peer asks this QP to slow down."],
  "replay": [trouble("link replay"), "A frame was sent again below the transport."],
  "end": [(e) => ["error", "trace ends", e.cause], "The program went on, but could record no more."],
}));

/* A later release may write kinds that this page has never heard of. */
function wordsFor(event) {
  const [describe, meaning] = KINDS.get(event.e) ?? [(e) => ["setup", e.e, e.cause ?? e.text]];
  const [tone, title, note] = describe(event);
  return { tone, title, note: note || "", meaning };
}

/* The keys that the details leave out or put in other words. The rest are shown as they are. */
const FIELDS = new Map(Object.entries({
  t: null, p: null, e: null, op: null, text: null, format: null, wall: null, boot: null,
  qp: ["QP", hex],
  peer: ["peer QP", hex],
  wr: ["wr_id", (wr) => (wr < 10 ? wr : `${wr} (${hex(wr)})`)],
  psn: ["PSN", (psn) => `${psn} (${hex(psn)})`],
  len: ["length", (bytes) => plural(bytes, "byte")],
  addr: ["address", hex],
  lkey: ["lkey", hex],
  rkey: ["rkey", hex],
  left: ["retries left", String],
  again: ["sent before", () => "yes"],
}));
