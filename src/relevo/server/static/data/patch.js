// A git patch, read into its files.
const ESCAPES = { a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13 };

/** Each file as `{name, fate, lines}`. */
export const filesOf = (diff) =>
  diff
    .split(/\n(?=diff --git )/)
    .filter((text) => text.trim())
    .map(fileOf);

function fileOf(text) {
  const all = text.replace(/\n$/, "").split(/\r?\n/);
  const first = all.findIndex((line) => line.startsWith("@@") || line === "GIT binary patch");
  const header = first < 0 ? all : all.slice(0, first);
  const said = (start) => header.find((line) => line.startsWith(start))?.slice(start.length);
  const binary = all[first] === "GIT binary patch";
  const lines = first < 0 || binary ? [] : all.slice(first);
  const both = said("diff --git ") ?? ""; // the same name twice, unless it is a rename
  const name = said("rename to ") ? unquoted(said("rename to ")) : unquoted(both.slice((both.length + 1) / 2)).slice(2);
  const fates = [
    said("rename from ") && `Renamed from ${unquoted(said("rename from "))}`,
    said("new file mode ") && "New",
    said("deleted file mode ") ? "Deleted" : lines[0]?.includes(" +0,0 @@") && "Emptied",
    said("new mode ") && `Mode ${said("old mode ")} to ${said("new mode ")}`,
    binary && "Binary",
  ];
  return { name, fate: fates.filter(Boolean).join(" · "), lines };
}

/** Git writes an unusual name as a C string of its bytes. */
function unquoted(name) {
  if (!name.startsWith('"')) return name;
  const bytes = [...name.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|./gsu)].flatMap(([plain, octal, escaped]) => {
    if (octal) return parseInt(octal, 8);
    return ESCAPES[escaped] ?? [...new TextEncoder().encode(escaped ?? plain)];
  });
  return new TextDecoder().decode(Uint8Array.from(bytes));
}
