// Where the user is. It is kept in the address, so that Back, a reload and a link all work.

/**
 * With no `turn`, the page follows the run's newest step, and with no `run` either, it follows the newest run.
 * With `only=problems` the list of steps is filtered, and with `q` it gives way to the results of a search.
 */
export const place = { run: "", turn: "", only: "", q: "" };

export function readPlace() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name in place) place[name] = given.get(name) ?? "";
}

export const addressOf = (parts) => `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;

/** A small move leaves no entry in the browser's history. */
export function moveTo(change, isSmall) {
  const address = addressOf(Object.assign(place, change));
  if (address !== location.hash) history[isSmall ? "replaceState" : "pushState"](null, "", address);
}
