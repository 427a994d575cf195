// Every page works without this script. It adds live updates and copying.

const PAUSE_MS = 2000;
const PATIENCE_MS = 10000;

// Changes only what differs, so focus, selection and scrolling stay. An element with an id is never
// reused for another: a focused "Revoke" link must not come to mean a different site.
function morph(shown, fresh) {
  // A form keeps its token, by which the server knows a double click.
  if (shown.isEqualNode(fresh) || shown.name === "csrf") return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.nodeName === "DETAILS") fresh.open = shown.open;
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...shown.children]) if (child.id && !wanted.has(child.id)) child.remove();
  let at = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    const same = child.id ? [...shown.children].find((each) => each.id === child.id) : undefined;
    // Spare text is dropped to reach it, since moving an element would take its focus away.
    while (same && at && at !== same && !at.id) {
      const spare = at;
      at = at.nextSibling;
      spare.remove();
    }
    if (at && at.nodeName === child.nodeName && at.id === child.id) {
      morph(at, child);
      at = at.nextSibling;
    } else {
      same?.remove();
      shown.insertBefore(child, at);
    }
  }
  while (at) {
    const spare = at;
    at = at.nextSibling;
    spare.remove();
  }
}

const versionOf = (page) => page.querySelector("[data-version]")?.dataset.version;

function keepLive(regions, indicator) {
  const [label, button] = indicator.children;
  let paused = false;

  function show(state, text) {
    indicator.dataset.state = state;
    if (label.textContent !== text) label.textContent = text;
  }

  async function update() {
    const options = { headers: { "Kinhash-Poll": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) };
    const response = await fetch(location.href, options);
    if (response.status === 401) return location.assign(`/login?next=${encodeURIComponent(location.pathname)}`);
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (paused) return;
    // A part that is too large to send each time carries a version, and the page reloads when that changes.
    if (versionOf(page) !== versionOf(document)) return location.reload();
    for (const region of regions) morph(region, page.getElementById(region.id));
    show("live", "Live");
  }

  async function tick() {
    if (!paused && !document.hidden) await update().catch(() => show("lost", "Out of date: reconnecting"));
    setTimeout(tick, PAUSE_MS);
  }

  button.addEventListener("click", () => {
    paused = !paused;
    button.textContent = paused ? "Resume" : "Pause";
    button.ariaLabel = `${button.textContent} updates`;
    show(paused ? "paused" : "live", paused ? "Paused" : "Live");
  });
  indicator.hidden = false;
  setTimeout(tick, PAUSE_MS);
}

const regions = document.querySelectorAll("[data-live]");
if (regions.length) keepLive(regions, document.getElementById("live"));

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    source.select();
    await navigator.clipboard.writeText(source.value);
    button.textContent = "Copied";
  });
}
