/*
 * The ladder diagram: a row for each entry, and a lifeline for each QP or, if there are too many,
 * for each process. Only the rows in view exist, so the length of the trace costs nothing.
 */

const ROW_HEIGHT = 22;
const HEADER_HEIGHT = 52;
const GUTTER = 172;
const MOST_QP_LANES = 6;
const NARROWEST_LANE = 184;
const OUTER_LABEL = { least: 230, most: 380 };
/* Browsers make no element much taller. Beyond it, a pixel of scrolling moves further. */
const TALLEST = 8e6;
const PAUSE = 1e6;

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function placed(node, style) {
  for (const [name, pixels] of Object.entries(style)) node.style[name] = `${pixels}px`;
  return node;
}

function path(className, steps) {
  const node = document.createElementNS(byId("lines").namespaceURI, "path");
  node.setAttribute("class", className);
  node.setAttribute("d", steps);
  return node;
}

/* From a dot to just short of another. One that stays on its lifeline bows out. */
function arrow(className, [x1, y1], [x2, y2]) {
  const [viaX, viaY] = x1 === x2 ? [x1 + 60, (y1 + y2) / 2] : [x1, y1];
  const length = Math.hypot(x2 - viaX, y2 - viaY);
  const [dx, dy] = [(x2 - viaX) / length, (y2 - viaY) / length];
  const at = (back, aside = 0) => `${x2 - back * dx - aside * dy} ${y2 - back * dy + aside * dx}`;

  return [
    path(className, `M${x1} ${y1} Q${viaX} ${viaY} ${at(8)}`),
    path(`${className} head`, `M${at(6)} L${at(12, 2.6)} L${at(12, -2.6)} Z`),
  ];
}

function lostArrow([x1, y1], [x2, y2]) {
  return [
    path("error lost", `M${x1} ${y1} L${x2} ${y2}`),
    path("error cross", `M${x2 - 4} ${y2 - 4} l8 8 m0 -8 l-8 8`),
  ];
}

class Ladder {
  constructor(model, { onChoose, onLane, onMove }) {
    Object.assign(this, { model, onChoose, onLane, onMove, rows: [], chosen: null, top: 0 });
    this.scroller = byId("scroller");
    this.scroller.addEventListener("scroll", () => this.followScrollbar());
  }

  /* Shows these entries, on the lifelines of these QPs and processes. */
  show(rows, qps, processes) {
    const anchor = this.rows[this.top]?.index ?? 0;

    for (const entry of this.rows) entry.row = -1;
    rows.forEach((entry, row) => { entry.row = row; });
    this.rows = rows;
    this.makeLanes(qps, processes);
    this.layOut();
    this.scrollTo(firstIndex(rows.length, (row) => rows[row].index >= anchor));
    if (this.chosen?.row >= 0) this.reveal(this.chosen);
  }

  makeLanes(qps, processes) {
    const apart = qps.length <= MOST_QP_LANES ? qps : [];

    this.lanes = processes.flatMap((process) => {
      const own = apart.filter((qp) => qp.process === process);
      return own.length ? own.map((qp) => ({ process, qp })) : [{ process }];
    });
    /* What belongs to no QP goes on the first lifeline of its process. */
    this.laneOf = new Map(this.lanes.map((lane) => [lane.process, lane]).reverse());
    for (const lane of this.lanes) if (lane.qp) this.laneOf.set(lane.qp, lane);
    this.laneOfNumber = new Map(qps.map((qp) => [qp.number, this.laneFor({ qp, process: qp.process })]));
  }

  laneFor({ qp, process }) {
    return this.laneOf.get(qp) ?? this.laneOf.get(process);
  }

  layOut() {
    const gaps = Math.max(this.lanes.length - 1, 1);
    const room = this.scroller.clientWidth - GUTTER;
    const { least, most } = OUTER_LABEL;
    const margin = Math.max(least, Math.min(most, (room - gaps * NARROWEST_LANE) / 2));
    const step = Math.max(NARROWEST_LANE, (room - 2 * margin) / gaps);

    this.width = Math.floor(GUTTER + 2 * margin + gaps * step);
    this.lanes.forEach((lane, i) => { lane.x = Math.round(GUTTER + margin + i * step); });
    placed(byId("extent"), { width: this.width });

    const height = this.scroller.clientHeight;
    this.fitting = Math.max(Math.floor((height - HEADER_HEIGHT) / ROW_HEIGHT), 1);
    this.lastTop = Math.max(this.rows.length - this.fitting, 0);
    this.pixelsPerRow = Math.min(ROW_HEIGHT, TALLEST / this.lastTop);
    placed(byId("extent"), { height: height + Math.ceil(this.lastTop * this.pixelsPerRow) });
    placed(byId("screen"), { height });
    byId("lanes").replaceChildren(element("span", "unit", "ms"),
      ...this.lanes.map((lane) => this.drawLaneHead(lane)));
  }

  drawLaneHead({ process, qp, x }) {
    const { name, pid, command } = process.header;
    const what = qp ? joined(`QP ${hex(qp.number)}`, qp.type) : plural(process.qps.size, "QP");
    const head = element("div", "lane", element("b", "", `${name} ${pid}`), element("small", "", what));

    head.title = command;
    head.onclick = () => this.onLane(qp ? [qp] : [...process.qps.values()]);
    return placed(head, { left: x });
  }

  followScrollbar() {
    const top = Math.min(Math.round(this.scroller.scrollTop / this.pixelsPerRow), this.lastTop);
    if (top === this.top) return;
    this.top = top;
    this.draw();
  }

  scrollTo(row) {
    this.top = Math.max(0, Math.min(row, this.lastTop));
    this.scroller.scrollTop = this.top * this.pixelsPerRow;
    this.draw();
  }

  /* A jump leaves more room above the entry than below, since its causes are there. */
  reveal(entry) {
    const below = entry.row - (this.top + this.fitting - 1);
    const x = this.laneFor(entry).x - this.scroller.scrollLeft;

    if (x < GUTTER || x > this.scroller.clientWidth - OUTER_LABEL.least) {
      this.scroller.scrollLeft += x - this.scroller.clientWidth / 2;
    }
    if (entry.row === this.top - 1) this.scrollTo(entry.row);
    else if (below === 1) this.scrollTo(this.top + 1);
    else if (below > 0 || entry.row < this.top) this.scrollTo(entry.row - Math.floor(this.fitting * 0.8));
    else this.draw();
  }

  draw() {
    const visible = this.rows.slice(this.top, this.top + this.fitting + 1);

    byId("rows").replaceChildren(...visible.map((entry) => this.drawRow(entry)));
    if (!visible.length) byId("rows").append(element("p", "nothing", "No event passes the filter."));
    byId("lines").replaceChildren(
      ...this.lanes.flatMap((lane) => this.drawLifeline(lane, visible)),
      ...visible.flatMap((entry) => this.drawPackets(entry, visible.at(-1).row)));
    this.onMove(visible);
  }

  drawRow(entry) {
    const { title, note } = wordsFor(entry.event);
    const lane = this.laneFor(entry);
    const gap = entry.row ? entry.time - this.rows[entry.row - 1].time : 0;
    const isLeft = lane === this.lanes[0];
    const whose = entry.qp && !lane.qp && `QP ${hex(entry.qp.number)}`;
    const label = element("span", isLeft || lane === this.lanes.at(-1) ? "label" : "label inner",
      element("b", "", title), " ", joined(whose, note));
    const row = element("div", `row ${entry.tone}`,
      element("span", "time", (entry.time / 1e6).toFixed(4)),
      element("span", "gap", entry.row ? `+${duration(gap)}` : ""),
      placed(element("span", "dot"), { left: lane.x }),
      placed(label, isLeft ? { right: this.width - lane.x + 8, maxWidth: lane.x - GUTTER - 8 }
        : { left: lane.x + 8, maxWidth: this.width - lane.x - 12 }));

    row.classList.toggle("chosen", entry === this.chosen);
    row.classList.toggle("after-pause", gap >= PAUSE);
    row.onclick = () => this.onChoose(entry);
    return row;
  }

  pointOf(entry) {
    return [this.laneFor(entry).x, (entry.row - this.top + 0.5) * ROW_HEIGHT];
  }

  drawLifeline({ qp, x }, visible) {
    if (!qp) return [path("life", `M${x} 0 V${this.scroller.clientHeight}`)];
    return visible.flatMap((entry) => {
      const y = this.pointOf(entry)[1];
      return [-1, 0].map((back) => path(`life ${this.model.phaseAt(qp, entry.index + back)}`,
        `M${x} ${y + back * ROW_HEIGHT / 2} v${ROW_HEIGHT / 2}`));
    });
  }

  /* An arrow is drawn with its arrival or, if that is out of view, with its departure. */
  drawPackets(entry, lastRow) {
    const { event, sender } = entry;
    const isOutside = (other) => other.row >= 0 && (other.row < this.top || other.row > lastRow);

    if (event.e === "rx" || (losesPacket(event) && sender)) {
      return sender?.row >= 0 ? this.drawJourney(sender, entry) : this.drawLooseEnd(entry);
    }
    if (event.e !== "tx") return [];

    const ends = [...entry.arrivals ?? [], ...entry.losses ?? []];
    if (!ends.some((end) => end.row >= 0)) return this.drawLooseEnd(entry);
    return ends.filter(isOutside).flatMap((end) => this.drawJourney(entry, end));
  }

  /* Where a packet ends up that goes this share of the way to the entry's peer. */
  towardsPeer(entry, share) {
    const lane = this.laneFor(entry), peer = this.laneOfNumber.get(entry.peer);
    const away = lane === this.lanes[0] ? NARROWEST_LANE : -NARROWEST_LANE;
    return lane.x + share * (peer && peer !== lane ? peer.x - lane.x : away);
  }

  drawJourney(departure, end) {
    const from = this.pointOf(departure), to = this.pointOf(end);
    const isChosen = this.chosen === departure || this.chosen === end;

    if (losesPacket(end.event)) {
      return lostArrow(from, [this.towardsPeer(end, isLossOnLeaving(end.event) ? 0.7 : 0.15), to[1]]);
    }
    return arrow(departure.tone + (isChosen ? " chosen" : ""), from, to);
  }

  /* The other end is not shown, or not traced, or the packet never got there. */
  drawLooseEnd(entry) {
    const point = this.pointOf(entry), near = this.towardsPeer(entry, 0.25);

    if (entry.event.e === "rx") return arrow(entry.tone, [near, point[1] - 6], point);
    if (entry.event.e !== "tx") return [];
    /* A later ACK stands for an earlier one that was not read in time. */
    if (!entry.arrivals && entry.event.op !== "ACK" && this.laneOfNumber.has(entry.peer)) {
      return lostArrow(point, [this.towardsPeer(entry, 0.5), point[1] + ROW_HEIGHT / 2]);
    }
    return arrow(entry.tone, point, [near, point[1] + 6]);
  }
}
