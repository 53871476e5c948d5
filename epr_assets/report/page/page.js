const PAGE_ROWS = 50;
const [result, search, errors, page, pages, pager, previous, next, count, rows] =
  ["result", "search", "errors", "page", "pages", "pager", "previous", "next", "count", "rows"]
    .map(id => document.getElementById(id));

const parsed = {};
const data = id => parsed[id] ??= JSON.parse(document.getElementById(id).textContent);
const number = value => value.toLocaleString("en");
const whereAll = chosen => `$EPR_HOME/${chosen.file}`;

// Data only ever becomes text nodes.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function promptOf(key, position) {
  const chosen = data(`rows-${key}`);
  if (position >= chosen.prompts) return `(Left out to keep this page small. It is in ${whereAll(chosen)}.)`;
  return data(`prompts-${key}`)[position].map(line => data("lines")[line]).join("\n") || "(None.)";
}

function describe(key, position) {
  const chosen = data(`rows-${key}`), [score, ...numbers] = chosen.rows[position];
  const [input, gold, prediction, cause, tools] = numbers.map(text => data("texts")[text]);
  const mark = element("b", score === 1 ? "right" : score === 0 ? "wrong" : score.toFixed(2));
  mark.className = score === 1 ? "right" : "wrong";
  const details = element("details", element("summary", mark, " ", element("span", input), element("small", cause)));
  details.addEventListener("toggle", () => {
    const shown = { [chosen.lookup ? "hits (no LM was asked)" : "prompt"]: promptOf(key, position) };
    const fields = Object.entries({ input, gold, prediction, ...shown, ...(tools && { tools }) });
    details.append(element("dl", ...fields.flatMap(([name, text]) => [element("dt", name), element("dd", text)])));
  }, { once: true });
  return details;
}

function show(wantedPage) {
  const key = result.value, chosen = data(`rows-${key}`), texts = data("texts"), wanted = search.value.toLowerCase();
  const matches = row => !wanted || row.slice(1, 5).some(text => texts[text].toLowerCase().includes(wanted));
  const kept = chosen.rows.flatMap((row, position) => !(errors.checked && row[0] === 1) && matches(row) ? [position] : []);
  const last = Math.max(1, Math.ceil(kept.length / PAGE_ROWS));
  const current = Math.min(Math.max(1, Math.trunc(wantedPage) || 1), last), start = (current - 1) * PAGE_ROWS;
  const shown = kept.slice(start, start + PAGE_ROWS), all = chosen.rows.length;
  rows.replaceChildren(...shown.map(position => describe(key, position)));

  const range = `Showing ${number(start + 1)}–${number(start + shown.length)} of`;
  count.textContent = !kept.length ? `None of the ${number(all)} predictions matches.`
    : kept.length < all ? `${range} the ${number(kept.length)} that match, among ${number(all)} predictions.`
    : `${range} ${number(all)} predictions.`;
  if (chosen.prompts < all) count.append(` To keep this page small, the prompts of the last ${number(all - chosen.prompts)}`
    + ` are left out. They are in ${whereAll(chosen)}.`);
  page.value = current;
  page.max = last;
  pages.textContent = number(last);
  previous.disabled = current === 1;
  next.disabled = current === last;
  pager.hidden = last === 1;
}

function go(wantedPage) {
  show(wantedPage);
  document.getElementById("predictions").scrollIntoView();
}

for (const control of [result, search, errors]) control.addEventListener("input", () => show(1));
page.addEventListener("change", () => go(page.valueAsNumber));
previous.addEventListener("click", () => go(page.valueAsNumber - 1));
next.addEventListener("click", () => go(page.valueAsNumber + 1));
for (const method of document.querySelectorAll("button.link")) method.addEventListener("click", () => {
  result.value = method.value;
  search.value = method.dataset.cause ?? "";
  go(1);
});

// After Back, a browser refills the controls later than this script runs, and fires no input event.
addEventListener("pageshow", () => show(page.valueAsNumber));

// Where MLflow shows this page in a frame, following a link to an anchor would leave the page.
for (const link of document.querySelectorAll("nav a")) link.addEventListener("click", event => {
  event.preventDefault();
  document.querySelector(link.getAttribute("href")).scrollIntoView();
});
