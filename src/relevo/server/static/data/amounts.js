// Reading the limits that a person types.
import { money, number } from "./format.js";

export const LIMITS = {
  max_cost: { label: "cost limit (USD)", shown: money },
  max_tokens: { label: "token limit", shown: number, whole: true },
  max_turns: { label: "turns for each agent", shown: number, whole: true },
  timeout: { label: "working time (seconds)", shown: number },
  session_max_cost: { label: "session cost limit (USD)", shown: money },
  session_max_tokens: { label: "session token limit", shown: number, whole: true },
};

/** A mistake in one field, which its form shows beside it. */
export const fieldError = (field, message) => Object.assign(new Error(message), { field });

/** The limit in the field `name`, or undefined if that is empty. */
export function amount(values, name, { above, most }) {
  const { shown, whole } = LIMITS[name];
  const text = values[name].trim().replace(/^\$/, "");
  if (!text) return undefined;
  if (!/^(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d+)?$/.test(text))
    throw fieldError(name, `Give a number, such as ${whole ? "50000" : "2.50"}.`);
  const value = Number(text.replaceAll(",", ""));
  if (whole && !Number.isInteger(value)) throw fieldError(name, "Give a whole number.");
  if (value <= above) throw fieldError(name, `Give more than ${shown(above)}, or the run would stop at once.`);
  if (most != null && value > most) throw fieldError(name, `This server allows at most ${shown(most)}.`);
  return value;
}
