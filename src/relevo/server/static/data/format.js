// Numbers, money and times as people read them.
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const clockTime = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dayAndTime = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

export const now = () => Date.now() / 1000;
export const number = (value) => value.toLocaleString("en");
export const plural = (count, word) => `${number(count)} ${word}${count === 1 ? "" : "s"}`;
export const tokens = (count) => `${compact.format(count)} tokens`;
export const clock = (time) => clockTime.format(time * 1000);
export const moment = (time) => dayAndTime.format(time * 1000);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const title = (run) => clip(run.request.split("\n", 1)[0], 200) || `Plan ${run.run_id}`;

export const money = (usd) =>
  usd > 0 && usd < 0.01 ? `$${Number(usd.toPrecision(2)).toFixed(4)}` : dollars.format(usd);

/** Money where the price is known, and otherwise tokens: an unknown cost is never shown as free. */
export const spent = (usage) => (usage.cost_usd === null ? tokens(usage.total_tokens) : money(usage.cost_usd));

export function duration(seconds) {
  const whole = Math.round(Math.max(0, seconds));
  if (seconds < 10) return `${Math.max(0, seconds).toFixed(1)}s`;
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
}

export function ago(time) {
  const minutes = Math.floor((now() - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : moment(time);
}

/** Spells out characters that would hide or reorder text, so that what is approved is what was read. */
export const revealed = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (hidden) => `\\u{${hidden.codePointAt(0).toString(16)}}`);

/** What several runs cost together. Tokens with no known price are counted beside the money. */
export function totalSpent(runs) {
  const usages = runs.map((run) => run.usage);
  const cost = sum(usages.map((usage) => usage.cost_usd ?? 0));
  const unpriced = sum(usages.filter((usage) => usage.cost_usd === null).map((usage) => usage.total_tokens));
  return [(cost || !unpriced) && money(cost), unpriced && tokens(unpriced)].filter(Boolean).join(" + ");
}
