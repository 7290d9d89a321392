// The lead's page. It reserves no question.
import { ago, byId, counted, make, rounded, table, trouble } from "./common/dom.js";
import { ask, causeOf, ServerError } from "./common/server.js";
import { brief, lines, texts, update } from "./entries.js";

const MILLISECONDS_BETWEEN_LOOKS = 2000;
const SECONDS_TO_STAY = { visible: 10, hidden: 150 }; // a hidden tab may get to run only once a minute
const GOOD_ON_KNOWN = 0.8;
const FEWEST_TO_FLAG = 4;
const ANSWERS_AT_ONCE = 25;
let [search, labellersShown, changesShown, isFinished] = [{ count: ANSWERS_AT_ONCE }, "", null, false];
let [pause, nextLook] = [MILLISECONDS_BETWEEN_LOOKS, null];

const since = (time) => (time ? ago(Date.now() / 1000 - time) : "–");
const button = (label, name, act) => make("button", { className: "small", ariaLabel: `${label}: ${name}`, onclick: guarded(act) }, label);

function guarded(act) {
  const stopped = (error) => isFinished && !(error instanceof ServerError) && "The job is finished, and Tiller has stopped.";
  return (event) => (event?.preventDefault(), act(event).catch((error) => trouble(stopped(error) || causeOf(error))));
}

function share(figure, isOff = () => false) {
  if (!figure) return "–";
  const off = figure.of >= FEWEST_TO_FLAG && isOff(...figure.interval);
  const percent = make("span", { className: off ? "flag" : "" }, `${off ? "⚠ " : ""}${Math.round(100 * figure.share)}%`);
  return make("span", {}, percent, make("small", { className: "muted" }, ` of ${figure.of}`));
}

// Each is the key of a labeller's figure, its heading, and how to show it. One that nobody has is left out.
const COLUMNS = [
  ["name", "Name", (name) => make("b", {}, name)],
  ["answers", "Answers", String],
  ["skips", "Skips", String],
  ["holding", "In hand", String],
  ["seconds", "Pace", (seconds) => (seconds === null ? "–" : `${rounded(Number(seconds.toFixed(1)))} s`)],
  ["agreement", "Agreement", share],
  ["known", "Right on known", (figure) => share(figure, (_, high) => high < GOOD_ON_KNOWN)],
  ["picks_a", "Picks A", (figure) => share(figure, (low, high) => low > 0.5 || high < 0.5)],
  ["picks_longer", "Picks the longer", share],
  ["ties", "Ties", share],
  ["says_good", "Says good", share],
  ["mean_rating", "Mean rating", (mean) => mean?.toFixed(1) ?? "–"],
  ["last_answer", "Last answer", since],
];

function showCounts({ answered, goal, done, skipped, set_aside: setAside, finished }, labellers) {
  isFinished = finished || answered === goal;
  byId("title").textContent = isFinished ? "The job is finished" : "Overview";
  const counts = [
    [answered, goal === null ? "answers" : `of ${counted(goal, "answer")}`],
    goal !== null && [goal - answered, "left to answer"],
    [done, "questions done"],
    [skipped, "skipped or withdrawn, and waiting for someone else"],
    setAside > 0 && [setAside, "set aside after several skips"],
    [labellers.reduce((sum, each) => sum + each.holding, 0), "in labellers’ hands"],
  ];
  const tile = ([count, words]) => make("div", { className: "card" }, make("b", {}, count.toLocaleString("en")), " ", words);
  byId("counts").replaceChildren(...counts.filter(Boolean).map(tile));
}

function showLabellers(labellers) {
  const columns = COLUMNS.filter(([key]) => labellers.some((each) => each[key] !== null));
  const rows = labellers.map((each) => [...columns.map(([key, , show]) => show(each[key])), linkButtons(each)]);
  const next = rows.length ? table("Labellers", [...columns.map(([, heading]) => heading), "Link"], rows) : make("p", {}, "Nobody has begun.");
  if (next.textContent === labellersShown) return;
  // A keyboard's place and the sideways scroll outlast the redraw.
  const [area, focused] = [byId("labellers"), document.activeElement];
  const [hadFocus, scrolled] = [area.contains(focused), area.firstChild?.scrollLeft];
  area.replaceChildren(next);
  [labellersShown, next.scrollLeft] = [next.textContent, scrolled];
  hintAtScrolling();
  if (hadFocus) ([...next.querySelectorAll("button")].find((each) => each.ariaLabel === focused.ariaLabel) ?? next).focus({ preventScroll: true });
  for (const option of [...byId("whose").options].slice(1)) if (!labellers.some(({ name }) => name === option.value)) option.remove();
  const listed = [...byId("whose").options].map((option) => option.value);
  byId("whose").append(...labellers.filter(({ name }) => !listed.includes(name)).map(({ name }) => make("option", { value: name }, name)));
}

// A phone shows no scroll bar.
function hintAtScrolling() {
  const area = byId("labellers").firstChild;
  byId("scrolls").hidden = !area || area.scrollWidth <= area.clientWidth;
}

function linkButtons({ name, link }) {
  const revoke = async () => {
    if (!confirm(`Revoke the link of ${name}? Their answers stay.`)) return;
    await ask("lead/revoke", { labeller: name });
    await look();
  };
  const issue = button(link ? "New link" : "Make a link", name, () => makeLink(name));
  return make("span", {}, issue, link === "active" ? button("Revoke", name, revoke) : link && make("span", { className: "flag" }, "Revoked"));
}

async function makeLink(name) {
  if (!confirm(`From now on, only the new link will answer as ${name}.`)) return;
  const { token } = await ask("lead/link", { labeller: name });
  const link = make("input", { readOnly: true, value: new URL(`./#token=${token}`, location), ariaLabel: `The link for ${name}` });
  byId("link").replaceChildren(make("p", {}, `Send this to ${name}. It is shown only now.`), link);
  link.focus();
  link.select();
  await look();
}

function showDisputes(disputed) {
  const entry = ({ lines: pairs, votes }) => {
    const said = Object.entries(votes).map(([verdict, names]) => [verdict, make("b", {}, names.join(", "))]);
    return make("li", {}, make("div", {}, texts(pairs)), make("div", {}, lines(said)));
  };
  update(byId("disputed"), new Map(disputed.map((each) => [JSON.stringify([each.question, each.votes]), () => entry(each)])));
  byId("undisputed").hidden = disputed.length > 0;
}

async function showAnswers() {
  const asked = search;
  const { answers, more } = await ask("lead/answers", asked);
  if (asked !== search) return;
  update(byId("answers"), new Map(answers.map((each) => [each.receipt, () => answerEntry(each)])));
  byId("none").hidden = byId("answers").children.length > 0;
  byId("more").hidden = !more;
}

function searchAnew() {
  search = { words: byId("words").value.trim(), labeller: byId("whose").value, count: ANSWERS_AT_ONCE };
  byId("answers").replaceChildren();
  return showAnswers();
}

function showMore() {
  search = { ...search, count: search.count + ANSWERS_AT_ONCE };
  return showAnswers();
}

function answerEntry({ receipt, labeller, time, said, lines: pairs }) {
  const withdraw = button("Withdraw", labeller, async () => {
    const about = pairs.map(([name, text]) => `${name}: ${brief(text)}`).join("\n");
    if (!confirm(`Withdraw this answer of ${labeller}? Someone else will be asked.\n\n${about}`)) return;
    await ask("lead/withdraw", { receipt, labeller });
    const gone = make("span", { className: "flag stays", tabIndex: -1 }, "Withdrawn");
    withdraw.replaceWith(gone);
    gone.focus();
    await look();
  });
  const when = make("small", { className: "muted" }, since(time));
  when.dataset.time = time ?? "";
  return make("li", {}, make("div", {}, make("b", {}, labeller), ` ${said} `, when, texts(pairs)), withdraw);
}

// Each look asks the server to stay until the next, so that a finished job can still be reviewed.
async function look() {
  const stay = Math.ceil(pause / 1000) + SECONDS_TO_STAY[document.visibilityState];
  const { progress, labellers, disputed, store, changes } = await ask(`lead/overview?stay=${stay}`);
  byId("store").textContent = store;
  showCounts(progress, labellers);
  showLabellers(labellers);
  showDisputes(disputed);
  if (changes !== changesShown) await showAnswers();
  changesShown = changes;
  for (const when of document.querySelectorAll("[data-time]")) when.textContent = since(Number(when.dataset.time));
  trouble("");
}

// A large store takes a while to read, so it is read less often.
async function keepLooking() {
  const began = Date.now();
  await guarded(look)();
  lookIn(pause);
  pause = MILLISECONDS_BETWEEN_LOOKS + 2 * Math.min(Date.now() - began, 10_000);
}

function lookIn(milliseconds) {
  clearTimeout(nextLook);
  nextLook = setTimeout(keepLooking, milliseconds);
}

byId("inviting").onsubmit = guarded(() => makeLink(byId("invited").value.trim()));
byId("searching").onsubmit = byId("whose").onchange = guarded(searchAnew);
byId("more").onclick = guarded(showMore);
addEventListener("resize", hintAtScrolling);
addEventListener("visibilitychange", () => lookIn(100)); // a page that is closing never gets that far
keepLooking();
