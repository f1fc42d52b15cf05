'use strict';

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(child => child));
  return made;
}

function duration(ns) {
  if (ns === null) return '-';
  if (ns === 0) return '0';
  const [scale, unit] =
      [[1e9, 's'], [1e6, 'ms'], [1e3, 'µs']].find(([size]) => Math.abs(ns) >= size) ?? [1, 'ns'];
  return `${Number((ns / scale).toPrecision(3))} ${unit}`;
}

function bytesText(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.abs(bytes) || 1) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(Math.abs(bytes) < 100 * 1024 ** power ? 1 : 0))} ${
          ['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// About `count` round numbers from `low` to `high`.
function ticks(low, high, count) {
  const rough = Math.max((high - low) / count, 1);
  const gap =
      [1, 2, 5, 10].map(digit => digit * 10 ** Math.floor(Math.log10(rough))).find(size => size >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({length: Math.floor(high / gap) - first + 1}, (_, i) => (first + i) * gap);
}

// A canvas as wide as the page. `describe(x, y)` gives the text for the pointer's place, if there is any.
function chart(label, height, draw, describe) {
  const canvas = element('canvas', {role: 'img', ariaLabel: label});
  canvas.style.height = `${height}px`;
  const tip = element('div', {className: 'tip', hidden: true});
  const redraw = () => {
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext('2d');
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = '12px system-ui, sans-serif';
    pen.textBaseline = 'middle';
    draw(pen);
  };
  new ResizeObserver(redraw).observe(canvas);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', redraw);
  canvas.addEventListener('pointermove', event => {
    tip.textContent = describe(event.offsetX, event.offsetY) ?? '';
    tip.hidden = tip.textContent === '';
    const isLeft = event.offsetX < canvas.clientWidth / 2;
    tip.style.left = isLeft ? `${event.offsetX + 12}px` : '';
    tip.style.right = isLeft ? '' : `${canvas.clientWidth - event.offsetX + 12}px`;
    tip.style.top = `${event.offsetY + 14}px`;
  });
  canvas.addEventListener('pointerleave', () => tip.hidden = true);
  return {box: element('div', {className: 'chart'}, canvas, tip), canvas, redraw};
}

function stepChart({lengths, steps, timeline}) {
  const left = 64, top = 8, height = 110;
  const longest = Math.max(...lengths, 1);
  const barWidth = () => (canvas.clientWidth - left) / lengths.length;
  const yOf = ns => top + height * (1 - ns / longest);
  const draw = pen => {
    for (const ns of ticks(0, longest, 4)) {
      pen.fillStyle = colour('line');
      pen.fillRect(left, yOf(ns), canvas.clientWidth, 1);
      pen.fillStyle = colour('faint');
      pen.fillText(duration(ns), 0, yOf(ns));
    }
    const shown = Math.floor(timeline.step * lengths.length / steps);
    const width = barWidth();
    lengths.forEach((ns, i) => {
      pen.fillStyle = colour(i === shown ? 'ink' : 'compute');
      pen.fillRect(left + i * width, yOf(ns), width > 4 ? width * 0.8 : width, top + height - yOf(ns));
    });
  };
  const describe = x => {
    const i = Math.floor((x - left) / barWidth());
    if (!(i in lengths)) return null;
    const first = Math.ceil(i * steps / lengths.length) + 1;
    return `${steps > lengths.length ? 'the longest near ' : ''}step ${first}: ${duration(lengths[i])}`;
  };
  const {box, canvas} = chart('The length of each step', height + 2 * top, draw, describe);
  return box;
}

// Three areas lie over one another: what the process holds, the most in use, and the least.
function memoryChart({samples, ceiling}) {
  const left = 64, top = 8, height = 130, below = 18;
  const first = samples[0][0], length = Math.max(samples.at(-1)[1] - first, 1);
  const most = Math.max(...samples.map(sample => sample[4]), 1);
  // A limit far above would flatten all else.
  const highest = ceiling < 3 * most ? Math.max(ceiling, most) : most;
  const xOf = ns => left + (canvas.clientWidth - left) * (ns - first) / length;
  const yOf = bytes => top + height * (1 - bytes / highest);
  const unit = 1024 ** Math.floor(Math.log2(highest / 4) / 10);
  const draw = pen => {
    for (const [column, style] of [[4, 'idle'], [3, 'forward'], [2, 'backward']]) {
      pen.fillStyle = colour(style);
      for (const sample of samples) {
        const x = Math.floor(xOf(sample[0]));
        pen.fillRect(x, yOf(sample[column]), Math.ceil(xOf(sample[1])) - x, yOf(0) - yOf(sample[column]));
      }
    }
    pen.fillStyle = colour('faint');
    for (const count of ticks(0, highest / unit, 4))
      pen.fillText(bytesText(count * unit), 0, yOf(count * unit));
    for (const ns of ticks(first, first + 0.95 * length, 8))
      pen.fillText(duration(ns), xOf(ns), yOf(0) + below / 2 + 2);
    pen.fillStyle = colour('fail');
    if (ceiling > 0 && ceiling <= highest) pen.fillRect(left, yOf(ceiling), canvas.clientWidth, 1);
  };
  const describe = x => {
    const sample = samples.find(([start, end]) => xOf(start) <= x && x <= xOf(end));
    return sample &&
        `at ${duration(sample[1])}: ${bytesText(sample[2])} to ${bytesText(sample[3])} in use, ${
               bytesText(sample[4])} held`;
  };
  const {box, canvas} = chart('GPU memory over the run', height + top + below, draw, describe);
  return box;
}

function timelineChart({length, names, lanes}) {
  const left = 160, top = 22, laneHeight = 24;
  let view = {start: 0, length};
  const nsPerPixel = () => view.length / Math.max(canvas.clientWidth - left, 1);
  const xOf = ns => left + (ns - view.start) / nsPerPixel();
  const timeAt = x => view.start + (x - left) * nsPerPixel();

  const drawLane = (pen, {label, bars}, y) => {
    pen.fillStyle = colour('faint');
    pen.fillText(label, 0, y + laneHeight / 2, left - 8);
    const colours = {};
    const scale = nsPerPixel();
    for (const [start, size, name, style] of bars) {
      if (start + size < view.start || start > view.start + view.length) continue;
      const x = left + Math.max(start - view.start, 0) / scale;
      const width = left + Math.min(start + size - view.start, view.length) / scale - x;
      pen.fillStyle = colours[style] ??= colour(style);
      pen.fillRect(x, y + 2, width > 3 ? width - 1 : Math.max(width, 0.5), laneHeight - 4);
      if (width < 40) continue;
      pen.fillStyle = '#fff';
      pen.fillText(names[name].slice(0, (width - 8) / 6.5), x + 4, y + laneHeight / 2, width - 8);
    }
  };
  const draw = pen => {
    const marks = ticks(view.start, view.start + view.length, 8);
    for (const ns of marks) {
      pen.fillStyle = colour('line');
      pen.fillRect(xOf(ns), 4, 1, canvas.clientHeight);
      pen.fillStyle = colour('faint');
      // Far into a step, three digits would not tell the marks apart.
      const isRelative = view.start > 20 * view.length && ns !== marks[0];
      pen.fillText(isRelative ? `+${duration(ns - marks[0])}` : duration(ns), xOf(ns) + 4, 10);
    }
    lanes.forEach((lane, i) => drawLane(pen, lane, top + i * laneHeight));
  };
  const describe = (x, y) => {
    const at = timeAt(x);
    const distance = ([start, size]) => Math.max(start - at, at - start - size, 0);
    const near =
        lanes[Math.floor((y - top) / laneHeight)]?.bars.filter(bar => distance(bar) < 2 * nsPerPixel());
    if (x < left || !near?.length) return null;
    const [, size, name, , count] = near.reduce((a, b) => distance(b) < distance(a) ? b : a);
    return `${names[name]}${count > 1 ? `, and ${count - 1} shorter ones` : ''}\n${duration(size)}`;
  };
  const {box, canvas, redraw} =
      chart('A timeline of one step', top + lanes.length * laneHeight, draw, describe);

  const range = element('span', {className: 'faint'});
  const show = (start, size) => {
    view = {start: Math.min(Math.max(start, 0), length - size), length: size};
    range.textContent = `${duration(size)} of ${duration(length)}. Scroll to zoom, and drag to move.`;
    redraw();
  };
  const zoom = (factor, at = view.start + view.length / 2) => {
    const size = Math.min(Math.max(view.length * factor, 500), length);
    show(at - (at - view.start) * size / view.length, size);
  };
  canvas.addEventListener('wheel', event => {
    // The page scrolls on where there is nothing to zoom out to.
    if (event.offsetX < left || (event.deltaY > 0 && view.length === length)) return;
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 300), timeAt(event.offsetX));
  }, {passive: false});
  canvas.addEventListener('pointerdown', event => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener('pointermove', event => {
    if (event.buttons === 1) show(view.start - event.movementX * nsPerPixel(), view.length);
  });
  const button = (text, ariaLabel, onclick) => element('button', {ariaLabel, onclick}, text);
  const move = share => () => show(view.start + share * view.length, view.length);
  show(0, length);
  return element(
      'div', {className: 'timeline'},
      element(
          'div', {className: 'controls'}, range, button('←', 'Earlier', move(-0.5)),
          button('→', 'Later', move(0.5)), button('+', 'Zoom in', () => zoom(0.5)),
          button('−', 'Zoom out', () => zoom(2)), button('All', 'Whole step', () => show(0, length))),
      box);
}

// Each frame lies under its caller. Its width is its GPU time and idle time, and the pale part is the idle
// time.
function flameChart(flames) {
  const rowHeight = 20;
  const ends = [0];
  const frames = flames.map(([depth, gpu, idle, name, style]) => {
    const start = ends[depth];
    ends.splice(depth, Infinity, start + gpu + idle, start);
    return {depth, start, size: gpu + idle, gpu, idle, name, style};
  });
  const whole = {start: 0, size: ends[0]};
  let view = whole;
  const xOf = ns => Math.min(Math.max((ns - view.start) / view.size, 0), 1) * canvas.clientWidth;
  const draw = pen => {
    for (const {depth, start, size, gpu, name, style} of frames) {
      const x = xOf(start), y = depth * rowHeight, width = xOf(start + size) - x;
      if (width < 0.5) continue;
      const inner = Math.max(width - 1, 0.5);
      pen.fillStyle = colour(style);
      pen.globalAlpha = 0.22;
      pen.fillRect(x, y, inner, rowHeight - 1);
      pen.globalAlpha = 0.5;
      pen.fillRect(x, y, inner * gpu / size, rowHeight - 1);
      pen.globalAlpha = 1;
      pen.fillStyle = colour('ink');
      if (width > 30) pen.fillText(name.slice(0, (width - 8) / 6.5), x + 4, y + rowHeight / 2, width - 8);
    }
  };
  const frameAt = (x, y) => frames.find(
      ({depth, start, size}) =>
          depth === Math.floor(y / rowHeight) && xOf(start) <= x && x < xOf(start + size));
  const describe = (x, y) => {
    const frame = frameAt(x, y);
    return frame && `${frame.name}\nGPU ${duration(frame.gpu)}, GPU idle ${duration(frame.idle)}`;
  };
  const height = rowHeight * (1 + Math.max(...frames.map(({depth}) => depth)));
  const {box, canvas, redraw} = chart('A flame graph of a mean step', height, draw, describe);
  canvas.addEventListener('click', event => {
    const frame = frameAt(event.offsetX, event.offsetY);
    view = frame && frame !== view ? frame : whole;
    redraw();
  });
  const help =
      'The pale part of a frame is time in which the GPU stood idle. Click a frame to zoom in, and again to zoom out.';
  return element('div', {className: 'flames'}, element('p', {className: 'faint'}, help), box);
}
