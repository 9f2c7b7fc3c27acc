// What a reader of the page could not read: one line for each piece of text or image that is cut off,
// that lies outside its table cell, or that is a number broken over two lines.
() => {
  const faults = [];
  const slack = 1;
  const sticksOut = (inner, outer) => inner.left < outer.left - slack || inner.right > outer.right + slack;
  const page = { left: 0, right: document.documentElement.clientWidth };

  const check = (what, element, boxes) => {
    if (boxes.some(box => sticksOut(box, page))) faults.push(`off the page: ${what}`);
    for (let outer = element; outer !== document.body; outer = outer.parentElement) {
      const confines = outer.matches("td, th, dt, dd") || getComputedStyle(outer).overflowX !== "visible";
      if (confines && boxes.some(box => sticksOut(box, outer.getBoundingClientRect()))) {
        faults.push(`outside its ${outer.localName}: ${what}`);
      }
    }
  };

  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    // A line may end in a space that hangs over the edge, so each word is measured alone.
    for (const word of text.data.matchAll(/\S+/g)) {
      const range = document.createRange();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const boxes = [...range.getClientRects()];
      check(word[0], text.parentElement, boxes);
      if (boxes.length > 1 && text.parentElement.matches("td.n")) faults.push(`broken: ${word[0]}`);
    }
  }
  for (const image of document.images) check(image.alt, image, [...image.getClientRects()]);
  return faults;
}
