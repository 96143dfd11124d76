// Lines and points over a numeric axis or over time, drawn by uPlot.

import { colour } from "../lib/theme.js";
import { html, useEffect, useRef, useState } from "../lib/ui.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

export const COLOURS = ["accent", "good", "warn", "other", "bad", "quiet"];

const POWERS_OF_TWO = Array.from({ length: 50 }, (_, power) => 2 ** power);
const darkness = matchMedia("(prefers-color-scheme: dark)");

const clock = (time) => new Date(time * 1000).toLocaleTimeString(undefined, { hourCycle: "h23" });

function seriesOptions({ label, tone = "accent", style }, show) {
  const stroke = colour(tone);
  const faint = `color-mix(in srgb, ${stroke} 16%, transparent)`;
  const styles = {
    area: { width: 2, fill: faint },
    limit: { width: 1.5, dash: [6, 4] },
    bars: { width: 0, fill: stroke, paths: uPlot.paths.bars({ size: [0.8, 48] }), points: { show: false } },
    points: { paths: () => null, points: { show: true, size: 7, space: 0, fill: stroke } },
  };
  return { label, stroke, value: (_, value) => (value === null ? "–" : show(value)), ...styles[style] };
}

function options({ series, show, x, yLabel, isBinary, height = 170 }, width) {
  const hasBars = series.some(({ style }) => style === "bars");
  const line = { stroke: colour("line"), width: 1 };
  const axis = { stroke: colour("quiet"), grid: line, ticks: line };
  const xAxis = x ? { label: x.label, values: (_, ticks) => ticks.map(x.show), incrs: x.steps, space: hasBars ? 70 : 50 } : { space: 80, values: (_, ticks) => ticks.map(clock) };
  const lastMinuteAtLeast = ({ data: [times] }) => [Math.min(times[0], times.at(-1) - 60), times.at(-1)];
  const fromZero = (_, __, high) => [0, high * 1.1 || 1];
  const padded = ({ data: [xs] }) => (xs[0] < xs.at(-1) ? uPlot.rangeNum(xs[0], xs.at(-1), 0.05, true) : [(xs[0] ?? 0) - 1, (xs[0] ?? 0) + 1]);
  const halfStepWider = ({ data: [xs] }) => [xs[0] - 0.5, xs.at(-1) + 0.5];
  const numeric = hasBars ? { x: { time: false, range: halfStepWider }, y: { range: fromZero } } : { x: { time: false, range: x?.range ?? padded } };
  return {
    width,
    height,
    cursor: { drag: { x: false, y: false } },
    scales: x ? numeric : { x: { range: lastMinuteAtLeast }, y: { range: fromZero } },
    axes: [
      { ...axis, ...xAxis },
      { ...axis, label: yLabel, size: 68, incrs: isBinary ? POWERS_OF_TWO : undefined, values: (_, ticks) => ticks.map(show) },
    ],
    series: [
      x ? { label: x.label, value: (_, value) => (value === null ? "–" : x.show(value)) } : { value: (_, time) => (time === null ? "–" : clock(time)) },
      ...series.map((each) => seriesOptions(each, show)),
    ],
  };
}

/**
 * `data` is the rising x values, and then those of each of `series`. `show` writes a y value.
 * Sizes are `isBinary`. The x axis is time, unless `x` gives its `label` and `show`.
 */
export function Chart(props) {
  const { label, data, series, x, yLabel } = props;
  const holder = useRef();
  const plot = useRef();
  const [isDark, setDark] = useState(darkness.matches);

  useEffect(() => {
    const onTheme = () => setDark(darkness.matches);
    const element = holder.current;
    const chart = (plot.current = new uPlot(options(props, element.clientWidth), data, element));
    const sizes = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: chart.height }));
    sizes.observe(element.parentElement);
    darkness.addEventListener("change", onTheme);
    return () => {
      darkness.removeEventListener("change", onTheme);
      sizes.disconnect();
      chart.destroy();
    };
  }, [isDark, JSON.stringify([series, x, yLabel])]);

  useEffect(() => plot.current.setData(data), [data]);

  return html`<div class="chart" role="img" aria-label=${label} ref=${holder} />`;
}
