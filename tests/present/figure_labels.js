// One line for each label in the page's figures that touches another, or that runs off its figure.
() => {
  const faults = [];

  // Slanted labels have overlapping bounds long before they touch, so their own corners are compared.
  const corners = text => {
    const box = text.getBBox();
    const [top, bottom] = [box.y + 0.2 * box.height, box.y + 0.85 * box.height]; // without the leading
    const points = [[box.x, top], [box.x + box.width, top], [box.x + box.width, bottom], [box.x, bottom]];
    return points.map(([x, y]) => new DOMPoint(x, y).matrixTransform(text.getScreenCTM()));
  };
  const anEdgeParts = (shape, other) => shape.some((from, index) => {
    const to = shape[(index + 1) % 4];
    return other.every(point => (to.x - from.x) * (point.y - from.y) <= (to.y - from.y) * (point.x - from.x));
  });

  for (const image of document.images) {
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), character => character.charCodeAt(0));
    const svg = new DOMParser().parseFromString(new TextDecoder().decode(bytes), "image/svg+xml").documentElement;
    document.body.append(svg);
    const frame = svg.getBoundingClientRect();
    const isInside = ({ x, y }) => frame.left <= x && x <= frame.right && frame.top <= y && y <= frame.bottom;
    const labels = [...svg.querySelectorAll("text")].map(text => [text.textContent.trim(), corners(text)]);
    labels.forEach(([words, shape], index) => {
      if (!shape.every(isInside)) faults.push(`cut off: ${words} (${image.alt})`);
      for (const [otherWords, other] of labels.slice(0, index)) {
        if (!anEdgeParts(shape, other) && !anEdgeParts(other, shape)) {
          faults.push(`overlap: ${words} and ${otherWords} (${image.alt})`);
        }
      }
    });
    svg.remove();
  }
  return faults;
}
