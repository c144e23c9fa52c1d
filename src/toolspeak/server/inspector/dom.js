// Everything on the page is built here, from elements and text nodes, so no text is ever read as HTML.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.addEventListener("click", value);
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const count = (number) => number.toLocaleString("en-US");

export const seconds = (number) => `${number.toFixed(number < 10 ? 2 : 0)} s`;

export const failed = (turn) => !["stop", "tool_calls", "running"].includes(turn.outcome);

export const cacheShare = ({ usage }) => `${Math.floor((100 * usage.cached_tokens) / (usage.prompt_tokens || 1))}%`;
