// Filters, the node map's two menus, and the titles of stacked cells. Users' words are only ever read and written as text.
"use strict";
document.documentElement.classList.add("has-script");

const all = (selector, within) => [...within.querySelectorAll(selector)];
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Calls `show` with a test for text that has every word in the section's box. `show` says how many passed. */
function onFilter(section, show) {
  const box = section.querySelector("input[type=search]");
  const refresh = () => {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = show((text) => words.every((word) => text.includes(word)));
    section.querySelector("output").value = words.length ? `${found.toLocaleString("en")} found` : "";
  };
  box?.addEventListener("input", refresh);
  return refresh;
}

function filterListings(section) {
  let listings;
  onFilter(section, (passes) => {
    listings ??= all(".listing", section).map((listing) => {
      const title = listing.querySelector("h3 span")?.textContent ?? "";
      const textOf = (row) => [title, ...[...row.cells].map((cell) => cell.textContent)].join(" ").toLowerCase();
      return { listing, rows: all("tbody tr", listing).map((row) => ({ row, text: textOf(row) })) };
    });
    let total = 0;
    for (const { listing, rows } of listings) {
      const first = Number(listing.dataset.first);
      let found = 0;
      for (const { row, text } of rows) {
        row.hidden = !passes(text);
        row.classList.toggle("more", row.hidden || ++found > first);
      }
      listing.hidden = rows.length > 0 && !found;
      listing.querySelector(".all")?.toggleAttribute("hidden", found <= first);
      total += found;
    }
    return total;
  });
}

function mapNodes(section) {
  const [map, fill, group] = ["#map", "#fill", "#group"].map((id) => section.querySelector(id));
  const machines = all("h3 span", map).map((title) => title.textContent);
  const nodes = all("ul", map).flatMap((list, machine) => all("li", list).map((item) => ({ item, groups: [machine] })));
  const titles = [machines];
  for (const { dataset } of [...group.options].slice(1)) {
    titles.push(JSON.parse(dataset.values));
    dataset.nodes.split(" ").forEach((place, index) => nodes[index].groups.push(Number(place)));
  }
  const blank = map.firstElementChild.cloneNode(true);
  blank.querySelector("ul")?.replaceChildren();

  const refresh = onFilter(section, (passes) => {
    const groups = titles[group.selectedIndex].map((title) => ({ title, items: [] }));
    for (const node of nodes) {
      node.text ??= [node.item.textContent, ...node.groups.map((place, by) => titles[by][place])].join(" ").toLowerCase();
      if (passes(node.text)) groups[node.groups[group.selectedIndex]].items.push(node.item);
    }
    map.replaceChildren();
    for (const { title, items } of groups.filter(({ items }) => items.length)) {
      const box = map.appendChild(blank.cloneNode(true));
      box.querySelector("span").textContent = title;
      box.querySelector("small").textContent = counted(items.length, "node");
      for (const item of items) box.lastElementChild.append(item);
    }
    const found = groups.reduce((sum, { items }) => sum + items.length, 0);
    section.classList.toggle("cards", found <= Number(section.dataset.mostCards));
    return found;
  });
  group.addEventListener("change", refresh);
  fill.addEventListener("change", () => {
    for (const { item } of nodes) item.firstChild.dataset.use = item.firstChild.dataset.uses[fill.selectedIndex];
  });
}

// In a narrow window the style stacks a row's cells, and each then needs its column's title.
for (const table of all(".listing table", document)) {
  all("th", table).forEach((title, place) => table.style.setProperty(`--title-${place + 1}`, JSON.stringify(title.textContent)));
}
for (const section of all("section", document)) (section.id === "nodes" ? mapNodes : filterListings)(section);
