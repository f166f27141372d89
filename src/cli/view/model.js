/*
 * What the events mean together: whose they are, which packet became which arrival, and what
 * explains each error. An entry is an event with all that is worked out about it.
 */

const PSN_SPACE = 2 ** 24;

/* The first index below @length at which @isPast holds, as it does for all later ones. */
function firstIndex(length, isPast) {
  let low = 0;
  for (let high = length; low < high;) {
    const middle = (low + high) >>> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

function lookUp(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

/* How the QP's lifeline goes on after the event, if that changes. */
function phaseAfter(event, qp) {
  if (event.e === "state") {
    qp.phase = /ERR|SQE/.test(event.to) ? "failed" : /RESET|INIT/.test(event.to) ? "idle" : "ready";
    return qp.phase;
  }
  if (event.e === "stall" || event.e === "rnr-wait") return "stalled";
  if (event.e === "resume" || (event.again && qp.phases.at(-1).phase === "stalled")) return qp.phase;
  return event.e === "create" ? "idle" : event.e === "destroy" ? "absent" : undefined;
}

const losesPacket = (event) =>
  event.e === "rule" && event.psn !== undefined && /^(drop|partition)\b/i.test(event.rule);
const isLossOnLeaving = (event) => losesPacket(event) && /outgoing/.test(event.on);

class Model {
  constructor(events) {
    this.processes = [];
    this.qps = [];
    this.entries = [];
    for (const event of events) {
      if (event.e === "process") this.processes[event.p] = { header: event, qps: new Map() };
    }
    events.sort((a, b) => a.t - b.t);
    this.start = events[0].t;
    this.length = events.at(-1).t - this.start;
    for (const event of events) this.add(event);
    this.firstError = this.entries.find((entry) => entry.tone === "error") ??
      this.entries.find((entry) => entry.event.e === "explanation");
    this.matchPackets();
  }

  qpOf(process, number) {
    return lookUp(process.qps, number, () => {
      const phases = [{ index: -1, phase: "absent" }];
      this.qps.push({ number, process, peers: new Set(), phases, phase: "ready" });
      return this.qps.at(-1);
    });
  }

  add(event) {
    const process = this.processes[event.p];
    const qp = event.qp === undefined ? null : this.qpOf(process, event.qp);

    if (event.e === "explanation" && qp?.latest?.tone === "error" && !qp.latest.explanation) {
      qp.latest.explanation = event.text;
      return;
    }
    const entry = {
      event, process, qp, index: this.entries.length, time: event.t - this.start,
      tone: wordsFor(event).tone, explanation: event.text, row: -1,
      peer: undefined, sender: null, arrivals: null, losses: null,
    };
    this.entries.push(entry);
    if (qp) this.follow(qp, entry);
  }

  follow(qp, entry) {
    const { event } = entry;
    const phase = phaseAfter(event, qp);

    if (phase) qp.phases.push({ index: entry.index, phase });
    if (event.type) qp.type = event.type;
    if (event.peer !== undefined) qp.peers.add(event.peer);
    if (event.e === "state" && event.peer !== undefined) qp.peer = event.peer;
    entry.peer = event.peer ?? qp.peer;
    if (event.e === "tx") qp.departure = entry;
    if (isLossOnLeaving(event) && qp.departure) {
      (qp.departure.losses ??= []).push(entry);
      entry.sender = qp.departure;
    }
    qp.latest = entry;
  }

  phaseAt(qp, index) {
    return qp.phases[firstIndex(qp.phases.length, (i) => qp.phases[i].index > index) - 1].phase;
  }

  /* A flow is one kind of packet from one QP to another. Its arrivals are grouped by PSN. */
  matchPackets() {
    const flows = new Map();
    const flowOf = (from, to, { op, nak }) => lookUp(flows, `${from} ${to} ${op} ${nak}`,
      () => ({ departures: [], groups: new Map() }));

    for (const entry of this.entries) {
      const { event } = entry;
      if (event.e === "tx") {
        flowOf(event.qp, entry.peer, event).departures.push(entry);
      } else if (event.e === "rx" || (losesPacket(event) && !isLossOnLeaving(event))) {
        lookUp(flowOf(entry.peer, event.qp, event).groups, event.psn,
          () => ({ departures: [], arrivals: [] })).arrivals.push(entry);
      }
    }
    for (const flow of flows.values()) {
      offerDepartures(flow);
      for (const group of flow.groups.values()) matchGroup(group);
    }
  }
}

/* A burst may arrive in pieces, so it is a candidate for each PSN that it covers. */
function offerDepartures({ departures, groups }) {
  const starts = Float64Array.from(groups.keys()).sort();

  for (const departure of departures) {
    const { psn, packets = 1 } = departure.event;
    const first = firstIndex(starts.length, (i) => starts[i] >= psn);

    for (let i = 0; i < starts.length; i++) {
      const start = starts[(first + i) % starts.length];
      if (!((start - psn + PSN_SPACE) % PSN_SPACE < packets)) break;
      if (!departure.losses?.some((loss) => loss.event.psn === start)) {
        groups.get(start)?.departures.push(departure);
      }
    }
  }
}

/* If as many arrived as left, they kept their order. Otherwise each is the latest that had left. */
function matchGroup({ departures, arrivals }) {
  if (!departures.length) return;
  arrivals.forEach((arrival, i) => {
    const later = firstIndex(departures.length, (j) => departures[j].time > arrival.time);
    arrival.sender = departures[departures.length === arrivals.length ? i : Math.max(later - 1, 0)];
    (arrival.sender.arrivals ??= []).push(arrival);
  });
}
