// What a reader of the page could not read: one line for each piece of text or image that is cut off,
// that lies outside its table cell, or that is a number broken over two lines.
() => {
  const faults = [];
  const slack = 1;
  const sticksOut = (inner, outer) => inner.left < outer.left - slack || inner.right > outer.right + slack;
  const page = { left: 0, right: document.documentElement.clientWidth };

  const check = (what, element, boxes) => {
    for (let outer = element; outer !== document.body; outer = outer.parentElement) {
      const overflow = getComputedStyle(outer).overflowX;
      if (outer.matches(".scrolls") && overflow === "auto") {
        boxes = [outer.getBoundingClientRect()]; // the reader can scroll to the rest
      } else if (outer.matches("td, th") || overflow !== "visible") {
        const frame = outer.getBoundingClientRect();
        if (boxes.some(box => sticksOut(box, frame))) faults.push(`outside its ${outer.localName}: ${what}`);
      }
    }
    if (boxes.some(box => sticksOut(box, page))) faults.push(`off the page: ${what}`);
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
