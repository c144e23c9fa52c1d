let key = sessionStorage.getItem("key") ?? "";

/** Whether the gateway has been given a key, which it asks for only if it needs one. */
export let needsKey = Boolean(key);

export class KeyNeeded extends Error {}

export function useKey(text) {
  [key, needsKey] = [text.trim(), true];
  sessionStorage.setItem("key", key);
}

export async function get(path) {
  // A header holds bytes, and the gateway reads them as UTF-8.
  const headers = key ? { "x-api-key": String.fromCharCode(...new TextEncoder().encode(key)) } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(30_000) }).catch(() => {
    throw new Error("the gateway does not answer");
  });
  if (response.status === 401) throw new KeyNeeded(key ? "That key was refused." : "");
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

export const getJson = async (path) => (await get(path)).json();
