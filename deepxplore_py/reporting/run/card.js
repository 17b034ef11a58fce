// One finding's card.
const data = JSON.parse(document.getElementById("data").textContent);
const ROSE = [240, 125, 50];
const FELL = [70, 140, 245];
const FEATURES_SHOWN = 6;

const thousands = (number) => number.toLocaleString("en");
const digits = (value) => String(Number(value.toPrecision(3)));
// A probability is never rounded up to certainty.
const percent = (share) => (share > 0.99 ? ">99%" : `${Math.round(share * 100)}%`);
// Long names may break after an underscore, and are otherwise kept whole.
const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, make("wbr", {})]);
// Whatever a run calls a file, the link stays a path below the report.
const path = (file) => `./${file.toWellFormed().split("/").map(encodeURIComponent).join("/")}`;

async function pixels(number) {
  const image = make("img", { src: data.pictures[number] });
  await image.decode();
  const size = { width: image.naturalWidth, height: image.naturalHeight };
  const context = make("canvas", size).getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, size.width, size.height);
}

// `before` is the seed, or null if `after` is a difference already, with no change at mid grey.
async function drawDifference(canvas, before, after) {
  const [old, now] = await Promise.all([before === null ? null : pixels(before), pixels(after)]);
  const changes = new Int16Array(now.width * now.height);
  let most = 1;
  for (let i = 0; i < changes.length; i++) {
    for (let at = 4 * i; at < 4 * i + 3; at++) {
      const change = now.data[at] - (old ? old.data[at] : 128);
      if (Math.abs(change) > Math.abs(changes[i])) changes[i] = change;
    }
    most = Math.max(most, Math.abs(changes[i]));
  }
  changes.forEach((change, i) => {
    now.data.set(change > 0 ? ROSE : FELL, 4 * i);
    now.data[4 * i + 3] = (255 * Math.abs(change)) / most;
  });
  Object.assign(canvas, { width: now.width, height: now.height });
  canvas.getContext("2d").putImageData(now, 0, 0);
}

function figure(caption, view, text) {
  return make(
    "figure",
    {},
    make("button", { className: "enlarge", title: "Enlarge" }, view),
    make("figcaption", {}, caption, make("span", { className: "when-enlarged" }, `: ${text}`)),
  );
}

function pictured(number, className, caption, text) {
  const alt = `${caption}: ${text}`;
  return figure(caption, make("img", { src: data.pictures[number], alt, className }), text);
}

function overlays(item) {
  const figures = item.overlays.map(([model, number]) =>
    pictured(number, "", data.models[model], item.answers[model].says ?? "its answer"),
  );
  return make("div", { className: "pictures overlays" }, figures);
}

function pictures(item) {
  const className = data.looks.join(" ");
  const about = `${item.origin}, ${item.change}`;
  const figures = item.pictures.map(([caption, number], position) =>
    pictured(number, className, caption, position ? about : `${item.origin}, unchanged`),
  );
  if (item.difference) {
    const canvas = make("canvas", { className, role: "img", ariaLabel: `difference: ${about}` });
    figures.push(figure("difference", canvas, about));
    drawDifference(canvas, ...item.difference).catch(() => canvas.closest("figure").remove());
  }
  return make("div", { className: `pictures ${className}` }, figures);
}

// Those that the reader looks for come first.
function features(item, isSought) {
  const sorted = item.features.toSorted(([a], [b]) => isSought(b) - isSought(a));
  const row = ([name, values]) =>
    make(
      "tr",
      {},
      make("td", {}, isSought(name) ? make("mark", {}, name) : name),
      make("td", {}, values.replace(" -> ", " → ")),
    );
  const table = (rows) => make("table", {}, make("tbody", {}, rows.map(row)));
  const rest = sorted.slice(FEATURES_SHOWN);
  return make(
    "div",
    { className: "features" },
    table(sorted.slice(0, FEATURES_SHOWN)),
    rest.length > 0 &&
      make("details", {}, make("summary", {}, `The other ${rest.length}`), table(rest)),
  );
}

function says({ says, mark, failure }) {
  if (failure) return make("span", { className: "alarm" }, failure);
  if (says === undefined) return undefined;
  const className = `mark ${mark?.split(" ").at(-1)}`;
  return [make("b", {}, breakable(says)), " ", mark && make("span", { className }, mark)];
}

function answers(item) {
  const rows = item.answers.map((answer, model) => ({
    Model: breakable(data.models[model]),
    "On the seed": data.discrete ? undefined : answer.before,
    Says: says(answer),
    "Moved by": answer.moved,
    "Conf.": answer.confidence && percent(answer.confidence),
    Radius: answer.radius,
    Margin: answer.margin,
  }));
  const columns = Object.keys(rows[0]).filter((name) => rows.some((row) => row[name]));
  if (columns.length < 2) return null;
  const line = (cell, className, content) => {
    const side = (name) => (["Model", "On the seed", "Says"].includes(name) ? "" : "figure");
    const cells = columns.map((name) => make(cell, { className: side(name) }, content(name)));
    return make("tr", { className }, cells);
  };
  const body = rows.map((row, model) =>
    line("td", model === item.group.apart ? "apart" : "", (name) => row[name] ?? "–"),
  );
  const header = line("th", "", (name) => name);
  const table = make("table", {}, make("thead", {}, header), make("tbody", {}, body));
  return make("div", { className: "scroll" }, table);
}

function facts(item) {
  const changed = item.group.constraint;
  const [before] = item.facets.answer ?? [];
  const measures = [
    "gap" in item && `gap ${digits(item.gap)}`,
    "truth" in item && `true ${data.discrete ? "label" : "value"} ${item.truth}`,
    before !== item.truth && before && `${before} on the seed`,
  ];
  const lines = [
    changed ? `${item.origin}, ${item.change}` : item.origin,
    measures.filter(Boolean).join(" · "),
    item.proof ?? (changed && "radius" in item && make("a", { href: "#radii" }, "not certified")),
    make("code", {}, item.file),
  ];
  const line = (text) => make("div", {}, text);
  return make("div", { className: "fine" }, lines.filter(Boolean).map(line));
}

// The page's own copy of a picture can be saved from anywhere. A browser saves other files only over
// HTTP: on disk it opens them, and offers to save one that it cannot show.
function links(item) {
  const own = address.link(item.group.constraint ? "findings" : "naturals", { file: item.file }, "");
  const saved = data.pictures?.[item.saved] ?? (location.protocol !== "file:" && path(item.file));
  const opens = item.file.endsWith(".png") || !saved;
  const download = item.file.split("/").at(-1);
  return make(
    "div",
    { className: "links" },
    !item.lost && opens && make("a", { href: path(item.file) }, "Open"),
    !item.lost && saved && make("a", { href: saved, download }, "Save"),
    make("a", { href: own, title: "The address of this finding" }, "Link"),
  );
}

function card(item, { action, isSought = () => false } = {}) {
  const { constraint, title } = item.group;
  return make(
    "article",
    { className: "card finding album", tabIndex: -1 },
    make("h3", {}, title),
    constraint && make("code", { className: "muted" }, constraint),
    item.features && features(item, isSought),
    item.overlays && overlays(item),
    item.pictures && pictures(item),
    answers(item),
    facts(item),
    make("footer", {}, links(item), action),
  );
}

function cardGrid(cards) {
  const large = data.spatial || (data.pictures && data.looks.length === 0);
  const roomy = large || data.models.some((name) => name.length > 16);
  return make("div", { className: `grid cards${roomy ? " roomy" : ""}` }, cards);
}
