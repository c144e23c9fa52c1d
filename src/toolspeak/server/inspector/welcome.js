import { html } from "./dom.js";
import { needsKey } from "./gateway.js";

export function welcome(models) {
  const url = new URL(".", location).href.replace(/\/$/, "");
  // The key itself is not shown, since a page is easily seen by others.
  const command = `toolspeak config codex --url ${url}${needsKey ? " --api-key YOUR_KEY" : ""}`;
  const fact = (name, value) => [html("dt", {}, name), html("dd", {}, value)];
  return [
    html("h2", {}, "No turns yet"),
    html("p", {}, "Point an agent at this gateway, and its steps will appear here as they run."),
    html(
      "dl",
      {},
      fact("Base URL for OpenAI's APIs", html("code", {}, `${url}/v1`)),
      fact("Base URL for Anthropic's", html("code", {}, url)),
      fact("Models", models.length ? html("code", {}, models.join(", ")) : "None yet: the engine is absent or still loading."),
      fact("An agent's settings", [html("code", {}, command), " (--help lists the other agents)"]),
    ),
  ];
}
