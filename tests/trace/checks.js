/* These use the page as a person would, and say what there is to see. */

const said = [];
const say = (...words) => said.push(words.join(" "));
const all = (selector) => [...document.querySelectorAll(selector)];
const text = (selector) => all(selector).map((node) => node.textContent).join("|");

function enter(filter) {
  all("#qp")[0].value = filter;
  all("#qp")[0].dispatchEvent(new Event("input"));
}

const press = (key) => document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));

function isInView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return top >= all("#ladder")[0].getBoundingClientRect().top && bottom <= innerHeight;
}

/* Leaves nothing else in the page. */
function report(check) {
  try {
    check();
  } catch (error) {
    say(error.stack);
  }
  document.documentElement.textContent = `\n${said.join("\n")}\n`;
}

function mishaps() {
  say("lanes:", text(".lane b").replace(/ \d+/g, "").split("|").sort());
  press("n");
  say("trouble:", text(".row.chosen .label"));
  say("lost:", all("#lines .lost").length);
  all("#to-error")[0].click();
  say("error in view:", isInView(all(".row.error.chosen")[0]));
  say("explanation:", text("#details .explanation"));
  all(".row").findLast((row) => row.textContent.includes("NAK access")).click();
  say("link:", text("#details button"));
  all("#groups .packet input")[0].click();
  say("without packets:", all(".row.packet, .row.answer").length);
}

function long() {
  say(text("#summary"));
  say("few rows:", all(".row").length < 50);
  press("e");
  say("error in view:", isInView(all(".row.error.chosen")[0]));
  say("lanes:", all(".lane").length);
  all("#details button").at(-1).click();
  say("with its peer:", all(".lane").length, isInView(all(".row.chosen")[0]));
  all("#peers")[0].click();
  say("alone:", all(".lane").length);
  enter("0x1");
  say("no such QP:", text("#rows"));
  enter("");
  all("#scroller")[0].scrollTop = 1e9;
  all("#scroller")[0].dispatchEvent(new Event("scroll"));
  say("at the end:", all(".row .label").at(-1).textContent, isInView(all(".row").at(-1)));
}

function stored() {
  say("elements:", all("img, i").length, window.hasRun);
  say("title:", document.title);
  say("rows:", text(".row .label b"));
  say("arrows:", all("#lines .head").length);
  press("e");
  say("details:", text("#details .explanation, #details dd"));
}
