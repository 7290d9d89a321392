// Talking to the server. Each page keeps its own token, so the lead can also answer questions.
import { keep, recall } from "./memory.js";

const SECONDS_TO_WAIT = 15;
const TOKEN = document.documentElement.dataset.token ?? "tiller token";
const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) history.replaceState(null, "", location.pathname + location.search);
export const token = given ? keep(TOKEN, given) : recall(TOKEN);
addEventListener("hashchange", () => location.reload());

export class ServerError extends Error {
  constructor({ error, revoked = false }, status) {
    super(error);
    Object.assign(this, { status, revoked });
  }
}

export async function request(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(1000 * SECONDS_TO_WAIT),
  });
  if (response.ok) return response;
  throw new ServerError(await response.json(), response.status);
}

export const ask = async (path, body) => (await request(path, body)).json();

export const causeOf = (error) =>
  error instanceof ServerError ? `The server says: ${error.message}.` : "No connection to Tiller. Trying again.";
