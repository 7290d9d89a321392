// What is on the screen, and when a key or a click counts.
import { byId, counted, make, trouble } from "./common/dom.js";
import { keep, recall } from "./common/memory.js";
import { ask, causeOf, token } from "./common/server.js";
import { onKeys } from "./keys.js";
import { render } from "./kinds.js";
import { showLive } from "./live.js";
import { Outbox } from "./outbox.js";
import { Work } from "./work.js";

const MOST_BYTES = 990_000;
// A key's bounce must not answer the next question, nor a key that was meant for one that has just been taken away.
const MILLISECONDS_DEAF = { usually: 300, afterALoss: 1500 };
const MILLISECONDS_TO_KEEP_A_SPARE = 60_000;
const MILLISECONDS_UNTIL_AWAY = 15 * 60_000;
const SHUT_OUT = [401, 403];

let [about, outbox, work] = [null, null, null];
let [shown, keys, shownAt, activeAt] = [undefined, {}, 0, Date.now()];
let [syncing, again, isAway, isConnected] = [false, false, false, false];
let [refusal, isRevoked] = ["", false];

function show() {
  showHeader();
  const view = refusal || (!about ? "" : !work ? "welcome" : (!work.progress.finished && work.current) || notice(work.progress));
  if (view === shown) return;
  const [deaf, isFirst] = [MILLISECONDS_DEAF[shown?.isLost ? "afterALoss" : "usually"], !shownAt];
  [shown, keys] = [view, {}];
  byId("welcome").hidden = view !== "welcome";
  if (view === "" || view === "welcome") return byId("stage").replaceChildren(), byId("name").focus();
  if (typeof view === "string") {
    const [title, words] = view.split("\n");
    return byId("stage").replaceChildren(make("div", { className: "card notice" }, make("h1", {}, title), make("p", {}, words)));
  }
  const isReady = () => form.element.dataset.ready && shown === view && work.current === view && !isAway;
  const form = render(view, (answer, words) => isReady() && send(answer, words), () => work.remember());
  [keys, shownAt] = [form.keys, Date.now()];
  byId("stage").replaceChildren(form.element);
  // On a phone the guidelines stand above the question, and need not be scrolled past each time.
  scrollTo(0, 0);
  if (!isFirst && byId("guide").offsetTop < byId("stage").offsetTop) byId("stage").scrollIntoView();
  form.element.querySelector("h1").focus({ preventScroll: true });
  form.element.querySelector("textarea")?.focus({ preventScroll: true });
  setTimeout(() => (form.element.dataset.ready = "yes"), deaf);
}

function notice({ finished, growing, answered, goal, left, set_aside: setAside }) {
  if (finished) return "Finished\nThank you. The result is in the terminal, and you can close this page.";
  if (!isConnected && growing !== undefined) return "Waiting for the server\nThe message above says why.";
  if (growing === undefined || work.queue.length > 0) return "Loading\n";
  if (answered !== goal) {
    return growing
      ? "Waiting for questions\nThe next one will appear here by itself."
      : `Nothing for you just now\nThe rest (${counted(goal - answered, "answer")}) is with other labellers, or needs someone other than you.`;
  }
  if (setAside) return `Nothing is left to ask\nThank you. Set aside, because several people skipped them: ${counted(setAside, "question")}.`;
  return `${left ? "The goal is reached" : "Every question is answered"}\nThank you.`;
}

function showHeader() {
  const [{ answered, goal, yours, finished } = {}, last] = [work?.progress, work?.answered.at(-1)];
  Object.assign(byId("who"), { hidden: !work, textContent: work?.labeller, disabled: Boolean(about?.labeller) });
  Object.assign(byId("bar"), { hidden: !goal, max: goal || 1, value: answered ?? 0 });
  byId("count").textContent = answered === undefined ? "" : goal ? `${answered} of ${goal}` : `${answered} answered`;
  byId("yours").textContent = yours === answered ? "" : `You gave ${yours}`;
  byId("last").hidden = !work || Boolean(finished || refusal);
  byId("undo").disabled = !last || Boolean(finished || refusal);
  const undone = work?.queue[0]?.draft?.undone;
  const state = !work?.unsent.some(({ body }) => body.ticket === last?.ticket) ? "Recorded" : isConnected ? "Sending" : "Not sent yet";
  const recorded = undone ? `Undone: ${undone}` : last ? `${state}: ${last.words}` : "Your last answer will show here";
  if (byId("recorded").textContent !== recorded) byId("recorded").textContent = recorded;
}

function send(answer, words) {
  if (answer.text) answer.text = answer.text.toWellFormed();
  if (new Blob([JSON.stringify(answer)]).size > MOST_BYTES) return trouble((work.news = "This answer is over the limit of 1 MB."));
  work.answer(answer, words.slice(0, 200));
  carryOn();
}

function undo() {
  if (byId("undo").disabled) return;
  work.undo();
  carryOn();
}

function rename(name) {
  work?.leave();
  work = name ? new Work(name, outbox, about.desk) : null;
  refusal = "";
  if (name && !about.labeller) keep("tiller name", name);
}

function carryOn() {
  show();
  work?.loadFilms(show).catch(() => {}); // `sync` meets the same fault, and reports it
  sync();
}

// The server may have been started again, with other guidelines or on another store.
async function connect() {
  const before = about;
  about = await ask("about");
  byId("guidelines").textContent = about.guidelines;
  byId("guide").hidden = !about.guidelines;
  byId("review").hidden = !about.review;
  if (about.desk === before?.desk) return;
  outbox = new Outbox(about.desk, about.labeller && token);
  rename(about.labeller ?? recall("tiller name"));
}

function revoke() {
  const dropped = Outbox.discard(token);
  const lost = dropped ? `Not stored, since the link no longer worked: ${counted(dropped, "answer")}. ` : "";
  [isRevoked, refusal] = [true, `This link has been revoked\n${lost}Ask the lead for a new one.`];
  trouble("");
}

function report(error) {
  const unsent = work?.unsent.filter((entry) => entry.path === "answer").length;
  const kept = unsent ? ` This browser keeps ${counted(unsent, "unsent answer")}.` : "";
  if (SHUT_OUT.includes(error.status)) refusal = "You cannot answer here\nThe message above says why.";
  trouble(work?.progress.finished && !unsent ? "" : causeOf(error) + kept);
}

async function sync() {
  if (isRevoked) return;
  if (syncing) return void (again = true);
  [syncing, again] = [true, false];
  const away = Date.now() - activeAt > MILLISECONDS_UNTIL_AWAY;
  if (away) isAway = true;
  try {
    if (!isConnected) await connect();
    isConnected = true;
    const own = work;
    if (own) {
      await own.catchUp(away ? 0 : own.current && Date.now() - shownAt > MILLISECONDS_TO_KEEP_A_SPARE ? 1 : 2);
      refusal = "";
      show();
      await own.loadFilms(show);
      await showLive(own.progress);
    }
    trouble(away && work ? "You seem to be away, so others may take your question. Press a key to go on." : (work?.news ?? ""));
  } catch (error) {
    isConnected = false;
    error.revoked ? revoke() : report(error);
  }
  isAway = away; // until the server has said whether the question is still theirs
  syncing = false;
  show();
  if (again) sync();
}

onKeys((key) => !isAway && (keys[key] ?? { u: undo, "?": () => byId("fold").toggleAttribute("open") }[key]));
for (const type of ["keydown", "pointerdown", "pointermove", "scroll"]) addEventListener(type, () => (activeAt = Date.now()));
addEventListener("beforeunload", (event) => work?.unsent.length && event.preventDefault());
addEventListener("pagehide", () => work?.leave());
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("visibilitychange", () => setTimeout(sync, 100)); // a page that is closing never gets that far
byId("undo").onclick = undo;
byId("who").onclick = () => (rename(null), carryOn());
byId("welcome").onsubmit = (event) => (event.preventDefault(), rename(byId("name").value.trim()), carryOn());

sync();
setInterval(sync, 1000);
