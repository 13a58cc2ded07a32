// The task graph: boxes and arrows while they can be read, and a summary of each stage beyond that.
import { html, useMemo } from "../vendor/htm-preact.js";
import { clip, middle, plural } from "../data/format.js";
import { runLink } from "../data/route.js";
import { TONES, byUrgency, countStatuses, hasEnded } from "../data/status.js";
import { kindOf, stages } from "../data/tasks.js";
import { StatusBar, countsInWords } from "./basics.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [204, 52, 56, 14, 8];
const MOST_ROWS = 10;
const MOST_STAGES = 10;
const MOST_NAMED = 6;

export function Graph({ run }) {
  return useMemo(() => {
    const all = stages(run.tasks);
    const fits = all.length <= MOST_STAGES && all.every((stage) => stage.length <= MOST_ROWS);
    return html`<${fits ? Boxes : Bands} id=${run.run_id} all=${all} />`;
  }, [run]);
}

function Boxes({ id, all }) {
  const places = new Map();
  for (const [column, stage] of all.entries()) {
    // Each task sits as near the row of its first dependency as there is room for.
    const wanted = (task) => Math.min(MOST_ROWS, ...task.depends_on.map((need) => places.get(need).row)) % MOST_ROWS;
    let row = -1;
    for (const task of stage.toSorted((a, b) => wanted(a) - wanted(b))) {
      row = Math.max(row + 1, wanted(task));
      places.set(task.name, { task, row, x: MARGIN + column * (WIDTH + GAP_X), y: MARGIN + row * (HEIGHT + GAP_Y) });
    }
  }
  const boxes = [...places.values()];
  const size = (axis, extent) => Math.max(...boxes.map((box) => box[axis])) + extent + MARGIN;
  return html`
    <div class="scrolls">
      <svg class="graph" width=${size("x", WIDTH)} height=${size("y", HEIGHT)}>
        <g>${boxes.flatMap((to) => to.task.depends_on.map((need) => html`<path class="edge" d=${arrow(places.get(need), to, boxes)} />`))}</g>
        ${boxes.map(({ task, x, y }) => html`<${Box} key=${task.name} id=${id} task=${task} x=${x} y=${y} />`)}
      </svg>
    </div>
  `;
}

function Box({ id, task, x, y }) {
  const after = task.depends_on.length ? `, after ${task.depends_on.join(", ")}` : "";
  return html`
    <a class="box ${TONES[task.status]}" href=${runLink(id, { task: task.name })}>
      <title>${task.name}: ${task.status}${after}</title>
      <g transform="translate(${x} ${y})">
        <rect width=${WIDTH} height=${HEIGHT} rx="8" />
        <circle cx="16" cy="18" r="4" />
        <text class="name" x="28" y="22">${middle(task.name, 22)}</text>
        <text x="28" y="40"><tspan class="state">${task.status}</tspan> · ${clip(kindOf(task), 14)}</text>
      </g>
    </a>
  `;
}

/** An arrow with a box in its way runs between the rows, so that it never seems to touch that box. */
function arrow(from, to, boxes) {
  const [x, y, endX, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2];
  const bend = (startX, startY, nextY) =>
    `C${startX + GAP_X / 2} ${startY} ${startX + GAP_X / 2} ${nextY} ${startX + GAP_X - 8} ${nextY}`;
  const inTheWay = boxes.some((box) => box.y === from.y && box.x > from.x && box.x < to.x);
  const lane = inTheWay ? from.y + HEIGHT + GAP_Y / 2 : y;
  const route =
    to.x - x > GAP_X ? `${bend(x, y, lane)} H${to.x - GAP_X} ${bend(to.x - GAP_X, lane, endY)}` : bend(x, y, endY);
  return `M${x} ${y} ${route} H${endX} m-5 -4 l5 4 l-5 4`;
}

function Bands({ id, all }) {
  const each = Math.ceil(all.length / MOST_STAGES);
  const firsts = Array.from({ length: Math.ceil(all.length / each) }, (_, band) => band * each);
  return html`<ol class="bands">
    ${firsts.map((first) => {
      const last = Math.min(first + each, all.length);
      const name = last > first + 1 ? `Stages ${first + 1}–${last}` : `Stage ${last}`;
      return html`<${Band} id=${id} name=${name} tasks=${all.slice(first, last).flat()} />`;
    })}
  </ol>`;
}

function Band({ id, name, tasks }) {
  const counts = countStatuses(tasks);
  const notable = tasks.filter(({ status }) => (hasEnded(status) ? status !== "succeeded" : TONES[status] !== "idle"));
  return html`
    <li>
      <div><strong>${name}</strong><p class="muted">${plural(tasks.length, "task")}</p></div>
      <div>
        <${StatusBar} counts=${counts} />
        <p class="row muted">
          ${countsInWords(counts)}
          ${notable
            .sort(byUrgency)
            .slice(0, MOST_NAMED)
            .map(
              ({ name: task, status }) =>
                html`<a key=${task} class="status ${TONES[status]}" title=${status} href=${runLink(id, { task })}>${middle(task, 30)}</a>`,
            )}
        </p>
      </div>
    </li>
  `;
}
