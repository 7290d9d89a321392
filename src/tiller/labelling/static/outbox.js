// An answer or an undo waits in the browser's storage until the server has confirmed it.
// Each entry has a key of its own, so that two tabs cannot overwrite each other's.
const PREFIX = "tiller outbox ";

function entriesUnder(prefix) {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix));
  return keys.sort().map((key) => ({ key, ...JSON.parse(localStorage.getItem(key)) }));
}

export class Outbox {
  #prefix;
  #latest = 0;

  // `link` is the token of this tab's own link, if it has one.
  constructor(store, link) {
    this.#prefix = `${PREFIX}${store} `;
    this.link = link;
  }

  // What was said on a revoked link must not arrive later. Returns how many answers that was.
  static discard(link) {
    const entries = entriesUnder(PREFIX).filter((entry) => entry.link === link);
    for (const { key } of entries) localStorage.removeItem(key);
    return entries.filter(({ path }) => path === "answer").length;
  }

  // Those that this tab can send: the labeller's own, and at the shared address, all that were given there.
  entriesFor(labeller) {
    return entriesUnder(this.#prefix).filter((entry) => entry.body.labeller === labeller || !(entry.link || this.link));
  }

  add(path, body) {
    this.#latest = Math.max(Date.now(), this.#latest + 1);
    localStorage.setItem(`${this.#prefix}${this.#latest} ${body.ticket}`, JSON.stringify({ path, body, link: this.link }));
  }

  remove(entry) {
    localStorage.removeItem(entry.key);
  }
}
