import { count, failed, html, seconds, svg } from "./dom.js";

const LEFT = 58;
const TOKENS = { bottom: 96, height: 84 };
const TIME = { bottom: 134, height: 28 };
const LEGEND = { cached: "Cached prompt tokens", fresh: "Prompt tokens read anew", time: "Time", trouble: "Loop or failure" };

export function chart(steps, selectedId, width, select) {
  const mostTokens = steps.reduce((most, turn) => Math.max(most, turn.usage.prompt_tokens), 1);
  const longest = steps.reduce((most, turn) => Math.max(most, turn.seconds), 0.01);
  const pitch = Math.min((width - LEFT) / steps.length, 28);
  const barWidth = Math.max(pitch > 5 ? pitch - 2 : pitch, 1);

  const columns = steps.map((turn, index) => {
    const x = LEFT + index * pitch;
    const bar = (kind, band, share) =>
      svg("rect", { class: kind, x, width: barWidth, y: band.bottom - share * band.height, height: share * band.height });
    const { prompt_tokens, cached_tokens } = turn.usage;
    const label = `Step ${index + 1}: ${count(prompt_tokens)} tokens, ${count(cached_tokens)} cached, ${seconds(turn.seconds)}`;
    const hit = { class: "hit", x, y: 0, width: barWidth, height: TIME.bottom, "aria-current": turn.id === selectedId };
    return [
      bar("fresh", TOKENS, prompt_tokens / mostTokens),
      bar("cached", TOKENS, cached_tokens / mostTokens),
      bar("time", TIME, turn.seconds / longest),
      (failed(turn) || turn.repairs.includes("loop")) && svg("rect", { class: "trouble", x, y: 0, width: barWidth, height: 7 }),
      svg("rect", { ...hit, onclick: () => select(turn.id) }, svg("title", {}, label)),
    ];
  });

  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const axes = [
    [TOKENS, count(mostTokens)],
    [TIME, seconds(longest)],
  ].map(([band, top]) => [
    svg("line", { x1: LEFT, x2: width, y1: band.bottom, y2: band.bottom }),
    text(LEFT - 6, band.bottom - band.height + 9, "end", top),
  ]);
  const ends = [text(LEFT, 148, "start", "Step 1"), steps.length > 3 && text(LEFT + steps.length * pitch, 148, "end", `${steps.length}`)];
  const legend = Object.entries(LEGEND).map(([kind, name]) => html("span", {}, html("i", { class: kind }), name));
  return [html("div", { class: "legend" }, legend), svg("svg", { "shape-rendering": "crispEdges" }, axes, columns, ends)];
}
