export const count = (number) => number.toLocaleString("en-US");

export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

export const seconds = (number) => `${number.toFixed(number < 10 ? 2 : 0)}\u00a0s`;

export const time = (turn) => new Date(turn.started * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const shortTime = (turn) =>
  new Date(turn.started * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export const cacheShare = ({ usage, knows_cache }) =>
  knows_cache && usage.prompt_tokens > 0 && `${Math.floor((100 * usage.cached_tokens) / usage.prompt_tokens)}%`;

const ONE_OF = { retries: "retry", repairs: "repair", notes: "note" };

export const GROUPS = Object.keys(ONE_OF);

export const tallied = (number, group) => counted(number, ONE_OF[group], group);

export const listed = (...parts) => parts.filter(Boolean).join(" · ");

/** The class that shows the worst of these problems. */
export const gravity = (problems) => problems.length > 0 && (problems.some((problem) => problem.is_failure) ? "bad" : "slow");
