// One labeller's questions in this tab. Answering and undoing never wait for the server: `catchUp` follows behind.
import { loadFilm } from "./clips.js";
import { ask } from "./common/server.js";

const UNDOS_KEPT = 10;
const SECONDS_HELD = { visible: 30, hidden: 150 }; // a hidden tab may get to run only once a minute
const REFUSED = [413, 422];
const FORBIDDEN = 403;

const hasWork = ({ draft }) => Boolean(draft?.text || draft?.actions?.length || draft?.calls);
const ticketAfterUndo = (ticket) => {
  const parts = ticket.split(".");
  return [...parts.slice(0, 3), Number(parts[3] ?? 0) + 1].join(".");
};

export class Work {
  queue = [];
  answered = [];
  progress = {};
  news = "";
  #isRestored = false;
  #tab = `${Date.now()} ${crypto.getRandomValues(new Uint32Array(4)).join("")}`;

  constructor(labeller, outbox, desk) {
    Object.assign(this, { labeller, outbox, key: `tiller work ${desk} ${labeller}` });
  }

  // The question to show, once its films are there.
  get current() {
    return this.queue[0]?.sides.every((side) => side.sheet || !side.film) ? this.queue[0] : null;
  }

  get unsent() {
    return this.outbox.entriesFor(this.labeller);
  }

  get #sender() {
    return { labeller: this.labeller, tab: this.#tab, seconds: SECONDS_HELD[document.visibilityState], markdown: true };
  }

  answer(answer, words) {
    const question = this.queue[0];
    this.outbox.add("answer", { labeller: this.labeller, ticket: question.ticket, answer });
    this.queue.shift();
    this.answered = [...this.answered, { ...question, words }].slice(-UNDOS_KEPT);
    for (const side of question.sides) delete side.sheet;
    this.news = "";
    this.remember();
  }

  undo() {
    const { ticket, draft, words, ...question } = this.answered.pop();
    this.outbox.add("undo", { ...this.#sender, ticket });
    this.queue.unshift({ ...question, ticket: ticketAfterUndo(ticket), draft: { ...draft, undone: words }, isLost: false });
    this.remember();
  }

  // For a reload.
  remember() {
    const brief = (questions) => questions.map(({ ticket, draft, words }) => ({ ticket, draft, words }));
    sessionStorage.setItem(this.key, JSON.stringify({ queue: brief(this.queue), answered: brief(this.answered) }));
  }

  // Keeps `wanted` questions in hand. With 0, those in hand go back to the others for now.
  async catchUp(wanted) {
    if (!this.#isRestored) await this.#restore();
    await this.#deliver();
    this.queue = this.queue.filter((question, at) => at < Math.max(wanted, 1) || hasWork(question) || question.draft?.undone);
    const held = wanted ? this.queue.filter((question) => !question.isLost).map((question) => question.ticket) : [];
    const reply = await ask("questions", { ...this.#sender, held, count: Math.max(wanted - this.queue.length, 0) });
    for (const question of this.queue) {
      question.isLost ||= reply.lost.includes(question.ticket);
      if (reply.in_another_tab.includes(question.ticket)) question.draft = {}; // that tab has a copy, and only one can be saved
    }
    if (this.queue[0]?.isLost) {
      const outcome = hasWork(this.queue[0]) ? "You can still save what you have." : "Here is the next.";
      this.news ||= `That question has gone to another labeller or tab. ${outcome}`;
    }
    this.queue = [...this.queue.filter((question) => !question.isLost || hasWork(question)), ...reply.questions];
    this.progress = reply.progress;
    this.remember();
  }

  // Those of the last answer too, so that it can be undone with no server.
  async loadFilms(onLoad) {
    for (const { ticket, sides } of [...this.queue, ...this.answered.slice(-1).filter(({ sides }) => !sides[0].file)]) {
      await Promise.all(sides.map((side, at) => loadFilm(side, `film/${ticket}/${at}`)));
      onLoad();
    }
  }

  leave() {
    const body = new Blob([JSON.stringify(this.#sender)], { type: "application/json" });
    if (this.unsent.length === 0) navigator.sendBeacon("closed", body);
  }

  async #restore() {
    const { queue = [], answered = [] } = JSON.parse(sessionStorage.getItem(this.key)) ?? {};
    const { questions } = await ask("show", { ...this.#sender, tickets: [...queue, ...answered].map((each) => each.ticket) });
    const whole = (kept) => kept.flatMap((each) => questions.filter(({ ticket }) => ticket === each.ticket).map((shown) => ({ ...shown, ...each })));
    [this.queue, this.answered, this.#isRestored] = [whole(queue), whole(answered), true];
  }

  async #deliver() {
    const waiting = new Set(); // other people's, which need their own link
    for (let entry; (entry = this.unsent.find(({ key }) => !waiting.has(key))); ) {
      try {
        await ask(entry.path, entry.body);
        this.outbox.remove(entry);
      } catch (error) {
        if (error.status === FORBIDDEN && entry.body.labeller !== this.labeller) waiting.add(entry.key);
        else if (REFUSED.includes(error.status)) this.#takeBack(entry, error);
        else throw error;
      }
    }
  }

  #takeBack(entry, error) {
    this.news = `The ${entry.path} was not taken: ${error.message}.`;
    const at = this.answered.findIndex((question) => question.ticket === entry.body.ticket);
    if (at >= 0) this.queue.unshift(...this.answered.splice(at, 1));
    this.outbox.remove(entry);
  }
}
