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
const utcDay = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export const now = () => Date.now() / 1000;
export const number = (value) => value.toLocaleString("en");
export const plural = (count, word) => `${number(count)} ${word}${count === 1 ? "" : "s"}`;
export const tokens = (count) => `${compact.format(count)} tokens`;
export const clock = (time) => clockTime.format(time * 1000);
export const moment = (time) => dayAndTime.format(time * 1000);
export const day = (date) => utcDay.format(Date.parse(date));
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const title = (run) => clip(run.request.split("\n", 1)[0], 200) || `Plan ${run.run_id}`;

export const exactMoney = (usd) => (usd > 0 && usd < 0.00005 ? "<$0.0001" : `$${usd.toFixed(4)}`);
export const money = (usd) => (usd > 0 && usd < 0.1 ? exactMoney(usd) : dollars.format(usd));

/** Money as far as prices are known, and tokens for the rest: an unknown cost is never shown as free. */
export const spent = ({ cost_usd, unpriced_tokens }, asMoney = money) =>
  [cost_usd !== null && asMoney(cost_usd), unpriced_tokens && tokens(unpriced_tokens)].filter(Boolean).join(" + ");

/** Names of one kind differ at their ends, so a long one loses its middle. */
export function middle(text, most) {
  const head = Math.floor(most / 3);
  return text.length > most ? `${text.slice(0, head)}…${text.slice(head + 1 - most)}` : text;
}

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

/** A program's output, without the codes that colour a terminal. */
export const printed = (text) => text.replace(/\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|\([A-Z])/g, "");
