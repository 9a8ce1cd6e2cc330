// Talking to the outlast command.

export class ApiError extends Error {
  /** @param {number} status 0 if nothing answered. @param {{message: string, detail?: string, hint?: string}} report */
  constructor(status, { message, detail, hint }) {
    super([message, detail, hint].filter(Boolean).join(" · "));
    this.status = status;
  }
}

/** Moves the token out of the address. Storage is private to this port, whereas a cookie would go to every port. */
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  localStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", "#/");
}

/** @param {string} path @param {RequestInit} options */
async function send(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => {
    throw new ApiError(0, { message: "Is outlast ui still running?" });
  });
  const answer = await response.json();
  if (!response.ok) throw new ApiError(response.status, answer);
  return answer;
}

/** @param {string} name @param {URLSearchParams | Record<string, string>} [query] */
export const read = (name, query) => send(`${name}?${new URLSearchParams(query)}`, {});

/** @param {string} name @param {Record<string, string>} form */
export const change = (name, form) => send(name, { method: "POST", body: new URLSearchParams(form) });
