
// The tables of a section: their filter, their counts, and their stacked form.

/** Reads the section's tables, and returns a function that shows them as its controls say. */
function readListings(section) {
  const body = section.querySelector(".body");
  const listings = all(".listing", section).map((element) => {
    const titles = all("th", element).map((title) => title.textContent);
    const rows = all("tbody tr", element).map((row) => ({ row }));
    return { element, titles, rows, summary: element.querySelector("h3 small")?.textContent, found: rows };
  });

  /** A row's text is read only once somebody filters, since there can be 20,000 rows. */
  function readText({ element, rows }) {
    const title = element.querySelector("h3 span")?.textContent ?? "";
    for (const each of rows) {
      each.name ??= (each.row.dataset.name ?? each.row.cells[0].textContent).trim().toLowerCase();
      each.text ??= [title, ...[...each.row.cells].map((cell) => cell.textContent)].join(" ").toLowerCase();
    }
    return rows;
  }

  function summaryOf({ element, titles, found }) {
    const { length, noun } = element.dataset;
    const pods = found.map(({ row }) => Number(row.cells[titles.indexOf("Pods")]?.textContent.replaceAll(",", "")));
    const sum = pods.reduce((total, each) => total + each, 0);
    return `${grouped(found.length)} of ${counted(Number(length), noun)}${sum >= 0 ? `, ${counted(sum, "pod")}` : ""}`;
  }

  return () => {
    const words = wordsIn(section);
    for (const listing of listings) {
      const { element, rows } = listing;
      listing.found = words.length ? matching(readText(listing), words) : rows;
      const first = Number(element.dataset.first);
      listing.shown = listing.found.slice(0, element.querySelector(".all :checked") ? Infinity : first).map(({ row }) => row);
      for (const row of listing.shown) row.classList.remove("more");
      if (rows.length) arrange(element.querySelector("tbody"), listing.shown);
      element.hidden = rows.length > 0 && !listing.found.length;
      element.querySelector(".all")?.toggleAttribute("hidden", listing.found.length <= first);
      if (listing.summary) element.querySelector("h3 small").textContent = words.length && rows.length ? summaryOf(listing) : listing.summary;
    }
    if (listings.length) arrange(body, (words.length ? bestFirst(listings) : listings).map(({ element }) => element));
    const total = listings.reduce((sum, { found }) => sum + found.length, 0);
    section.querySelector("output")?.replaceChildren(words.length ? `${grouped(total)} found` : "");
    fit(section, listings);
  };
}

/** Stacks the cells of each row if any table of the section is too wide. Each cell then needs its column's title. */
function fit(section, listings) {
  section.classList.remove("stacked");
  if (!all(".scroll", section).some((box) => box.scrollWidth > box.clientWidth)) return;
  for (const { titles, shown } of listings) {
    for (const row of shown) [...row.cells].forEach((cell, place) => (cell.dataset.column = titles[place]));
  }
  section.classList.add("stacked");
}
