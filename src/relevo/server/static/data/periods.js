// The stretches of time that lists and totals cover. Days are in UTC, as the server's totals are.
const DAY_MS = 86_400_000;

export const PERIODS = { 1: "Today", 2: "Since yesterday", 7: "Last 7 days", 30: "Last 30 days", all: "All time" };

export const daysAgo = (days) => new Date(Date.now() - days * DAY_MS).toISOString().slice(0, 10);
export const firstDay = (period) => (period === "all" ? null : daysAgo(period - 1));
export const periodOf = (query, usual) => (Object.hasOwn(PERIODS, query.get("days")) ? query.get("days") : usual);

export const daysFrom = (first) =>
  Array.from({ length: Math.floor((Date.now() - Date.parse(first)) / DAY_MS) + 1 }, (_, n) => daysAgo(n)).reverse();
