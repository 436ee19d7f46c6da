
// The map of the nodes: its filter, its menus, and its keys.

/** Reads the map, and returns a function that shows it as the section's controls say. */
function readMap(section) {
  const [map, moment, fill, group, free] = ["#map", "#moment", "#fill", "#group", "#free"].map((id) => section.querySelector(id));
  const titles = [all("h3 span", map).map((title) => title.textContent)];
  const nodes = all("ul", map).flatMap((list, machine) => all("li", list).map((item) => ({ item, groups: [machine] })));
  if (!nodes.length) return () => {};
  for (const { dataset } of all("data", map)) {
    titles.push(JSON.parse(dataset.values));
    dataset.nodes.split(" ").forEach((place, index) => nodes[index].groups.push(Number(place)));
  }
  for (const node of nodes) {
    node.name = node.item.dataset.key.toLowerCase();
    node.text = [node.item.textContent, ...node.groups.map((place, by) => titles[by][place])].join(" ").toLowerCase();
    node.item.tabIndex = -1;
  }
  const blank = map.querySelector("div").cloneNode(false);
  blank.append(map.querySelector("h3").cloneNode(true), document.createElement("ul"));

  return () => {
    const words = wordsIn(section);
    const at = (figures) => figures.split(" ")[moment?.selectedIndex ?? 0];
    const freeOn = ({ item }) => Number(at(item.dataset.free));
    const found = matching(nodes.filter((node) => freeOn(node) >= Number(free.value)), words);
    const groups = titles[group.selectedIndex].map((title) => ({ title, found: [] }));
    for (const node of found) {
      node.item.firstChild.dataset.use = at(node.item.dataset.uses)[fill.selectedIndex];
      groups[node.groups[group.selectedIndex]].found.push(node);
    }
    const withGpus = (some) => {
      const gpus = some.reduce((sum, node) => sum + freeOn(node), 0);
      return gpus ? `, ${counted(gpus, "free GPU")}` : "";
    };
    map.replaceChildren();
    for (const { title, found } of bestFirst(groups.filter(({ found }) => found.length))) {
      const box = blank.cloneNode(true);
      box.querySelector("span").textContent = title;
      box.querySelector("small").textContent = counted(found.length, "node") + withGpus(found);
      arrange(box.lastElementChild, found.map(({ item }) => item));
      map.append(box);
    }
    section.classList.toggle("cards", found.length <= Number(section.dataset.mostCards));
    section.querySelector("output").value = words.length || free.selectedIndex ? `${grouped(found.length)} found` : "";
    makeTabStop(map, map.querySelector("li"));
  };
}

/** Tab reaches only one node, or it would take thousands of presses to get past the map. */
function makeTabStop(map, item) {
  for (const other of all('[tabindex="0"]', map)) other.tabIndex = -1;
  if (item) item.tabIndex = 0;
}

/** Returns the node that is nearest to this one in the row below it, or above it if `step` is -1. */
function nodeInNextRow(items, place, step) {
  const from = items[place].getBoundingClientRect();
  let best;
  for (let next = place + step; items[next]; next += step) {
    const { top, left } = items[next].getBoundingClientRect();
    const isSameGroup = items[next].parentNode === (best?.item ?? items[place]).parentNode;
    if (best && !(isSameGroup && top === best.top)) break;
    if (!best && isSameGroup && top === from.top) continue;
    const distance = Math.abs(left - from.left);
    if (!best || distance < best.distance) best = { item: items[next], top, distance };
  }
  return best?.item;
}

function followKeys(map) {
  map.addEventListener("focusin", ({ target }) => makeTabStop(map, target));
  map.addEventListener("keydown", (event) => {
    const items = all("li", map);
    const place = items.indexOf(event.target);
    const choose = {
      ArrowLeft: () => items[place - 1],
      ArrowRight: () => items[place + 1],
      ArrowUp: () => nodeInNextRow(items, place, -1),
      ArrowDown: () => nodeInNextRow(items, place, 1),
      Home: () => items[0],
      End: () => items.at(-1),
      Escape: () => event.target.blur(),
    }[event.key];
    if (!choose || place < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    choose()?.focus();
  });
}
