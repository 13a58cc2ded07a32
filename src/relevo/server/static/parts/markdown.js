// Model text as Markdown. Its HTML stays text, its images become links, and only web and mail links are kept.
import { html, useMemo } from "../vendor/htm-preact.js";
import { Marked } from "../vendor/marked.esm.js";

const MOST_PARSED = 100_000; // characters; longer text is shown plain
const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(
    " ",
  ),
  ALLOWED_ATTR: ["href", "start"],
  ADD_URI_SAFE_ATTR: ["start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
};

const marked = new Marked({
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: { checkbox: ({ checked }) => (checked ? "☑ " : "☐ ") },
  walkTokens(token) {
    if (token.type === "heading") token.depth = Math.min(6, Math.max(3, token.depth + 1)); // below the page's own
    if (token.type === "image") {
      Object.assign(token, { type: "link", tokens: [{ type: "text", text: `Image: ${token.text || token.href}` }] });
    }
    if (token.type === "link" && !/^[a-z][a-z0-9+.-]*:/i.test(token.href) && token.href !== token.text) {
      token.tokens.push({ type: "text", text: ` (${token.href})` }); // a path in the workspace, which no link can open
    }
  },
});

DOMPurify.addHook("afterSanitizeAttributes", (node) => {
  if (node.hasAttribute("href"))
    Object.assign(node, { target: "_blank", rel: "noopener noreferrer", title: node.href });
});

export function Markdown({ text }) {
  const safe = useMemo(() => toHtml(text), [text]);
  if (safe === null) return html`<p class="plain">${text}</p>`;
  return html`<div class="markdown" dangerouslySetInnerHTML=${{ __html: safe }} />`;
}

function toHtml(text) {
  try {
    return text.length > MOST_PARSED ? null : DOMPurify.sanitize(marked.parse(text), ALLOWED);
  } catch {
    return null; // nested too deeply for the parser
  }
}
