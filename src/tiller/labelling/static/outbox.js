// An answer or an undo waits in the browser's storage until the server has confirmed it.
// Each entry has a key of its own, so that two tabs cannot overwrite each other's.
export class Outbox {
  #prefix;
  #latest = 0;

  constructor(store) {
    this.#prefix = `tiller outbox ${store} `;
  }

  get entries() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix));
    return keys.sort().map((key) => ({ key, ...JSON.parse(localStorage.getItem(key)) }));
  }

  add(path, body) {
    this.#latest = Math.max(Date.now(), this.#latest + 1);
    localStorage.setItem(`${this.#prefix}${this.#latest} ${body.ticket}`, JSON.stringify({ path, body }));
  }

  remove(entry) {
    localStorage.removeItem(entry.key);
  }
}
