// It follows charts.js.

const percent = share => `${Math.round(100 * share)}%`;
const faint = text => element('p', {className: 'faint'}, text);
const section = (title, content) => content && element('section', {}, element('h3', {}, title), content);

function styled(tag, properties, style, ...children) {
  const made = element(tag, properties, ...children);
  for (const [name, value] of Object.entries(style)) made.style.setProperty(name, value);
  return made;
}

// The first `numbers` columns go to the right.
function table(headings, rows, numbers) {
  const row = (tag, cells) => element(
      'tr', {}, ...cells.map((cell, i) => element(tag, {className: i < numbers ? 'number' : ''}, cell)));
  return rows.length > 0 && element('table', {}, row('th', headings), ...rows.map(cells => row('td', cells)));
}

function findingBox({status, label, check, summary, at, evidence, fix}) {
  const details = Object.entries({at, evidence, fix}).filter(([, text]) => text);
  return styled(
      'div', {className: 'finding'}, {'--status': `var(--${status})`},
      element('b', {}, `${(label ?? status).toUpperCase()} ${check}`), summary,
      element('dl', {}, ...details.flatMap(([name,
                                             text]) => [element('dt', {}, name), element('dd', {}, text)])));
}

const total = ({budget}) => budget.reduce((sum, part) => sum + part);

// The full width stands for `scale`.
function budgetBar(run, scale) {
  const names =
      [['compute', 'compute'], ['communication', 'communication'], ['copy', 'copies'], ['idle', 'GPU idle']];
  const budget = names.map(([style, name], i) => ({style, name, ns: run.budget[i]}));
  const phases = run.phases.map(([name, ns]) => ({style: name, name, ns}));
  return element(
      'div', {}, phases.length > 0 && partsBar(run, phases, scale, 'phases'),
      partsBar(run, budget, scale, 'budget'));
}

// Each part is a style and an amount, and the full width stands for `whole`.
function bar(className, parts, whole) {
  const share = ([style, amount]) =>
      styled('div', {}, {background: `var(--${style})`, width: `${100 * amount / whole}%`});
  return element('div', {className}, ...parts.map(share));
}

function partsBar(run, parts, scale, className) {
  const key = ({style, name, ns}) => [style, `${name} ${duration(ns)} (${percent(ns / (total(run) || 1))})`];
  return element(
      'div', {}, bar(className, parts.map(({style, ns}) => [style, ns]), scale), legend(parts.map(key)));
}

const hasFailed = run => run.findings.some(({check}) => check === 'out_of_memory');

function headline(run) {
  if (hasFailed(run)) return 'The job ran out of GPU memory';
  if (!run.budget) return 'No GPU work was recorded';
  return run.steps > 0 ? `A step takes ${duration(run.step)}` :
                         `No steps were found in ${duration(run.step)}`;
}

function findings(run) {
  const clean = {status: 'pass', check: '', summary: 'no known cause costs a tenth of the step'};
  const doubts = run.doubts.map(summary => ({status: 'unknown', check: '', summary}));
  return [
    ...[...doubts, ...run.isClean ? [clean] : [], ...run.findings].map(findingBox),
    run.outlook && element('p', {}, run.outlook)
  ];
}

const legend = parts => element(
    'div', {className: 'legend'},
    ...parts.map(
        ([style, name]) => element('span', {}, styled('i', {}, {background: `var(--${style})`}), name)));

function memoryDetails(memory) {
  const styles = {
    parameters: 'data',
    gradients: 'backward',
    optimizer: 'optimizer',
    activations: 'forward',
    other: 'range',
    unattributed: 'call',
    library: 'communication',
    context: 'faint',
    cache: 'idle',
    'other process': 'blamed',
    driver: 'line'
  };
  const whole = memory.kinds.reduce((sum, [, bytes]) => sum + bytes, 0);
  const shares = memory.kinds.map(([kind, bytes]) => [styles[kind], bytes]);
  const holder = ([bytes, blocks, kind, name]) => [bytesText(bytes), `${blocks || '-'}`, kind, name];
  return [
    section(
        'GPU memory over the run',
        element(
            'div', {}, element('p', {}, memory.text), memory.samples.length > 1 && memoryChart(memory),
            memory.samples.length > 1 && legend([
              ['backward', 'always in use'], ['forward', 'in use at times'],
              ['idle', 'idle cache and context']
            ]))),
    section(
        'Who holds it at the peak',
        element(
            'div', {}, bar('holders', shares, whole),
            legend(memory.kinds.map(([kind, bytes]) => [styles[kind], `${kind} ${bytesText(bytes)}`])),
            table(['memory', 'blocks', 'kind', 'holder'], memory.holders.map(holder), 2)))
  ];
}

function accountDetails({text, wall, activities, lines}) {
  const styles = {
    'start-up': 'faint',
    compiling: 'call',
    steps: 'compute',
    validation: 'forward',
    checkpoints: 'blamed',
    'between epochs': 'data',
    other: 'idle'
  };
  const shares = activities.map(([name, ns]) => [styles[name], ns]);
  const key = ([name, ns, time]) => [styles[name], `${name} ${time} (${percent(ns / wall)})`];
  return section(
      'The whole run',
      element(
          'div', {}, element('p', {}, text), bar('account', shares, wall), legend(activities.map(key)),
          table(['time', 'share', 'activity', 'line'], lines, 2)));
}

function details(run) {
  const others = section(
      run.otherCount > run.others.length ? `The first ${run.others.length} of ${run.otherCount} other GPUs` :
                                           'The other GPUs',
      table(
          ['step', 'GPU idle', 'where', 'warnings'],
          run.others.map(one => [duration(one.step), duration(one.idle), one.place, one.warnings]), 2));
  const memory = run.memory ? memoryDetails(run.memory) : [];
  const account = run.account && accountDetails(run.account);
  if (!run.budget) return [...memory, account, others];
  const isAboutMemory =
      run.findings.some(({check, label}) => !label && ['out_of_memory', 'memory_growth'].includes(check));
  const kernel = ({
    time,
    calls,
    name
  }) => [duration(time), percent(time / (total(run) || 1)), `${Number(calls.toPrecision(3))}`, name];
  const scope = ({calls, kernels, idle, name, depth}) =>
      [`${calls}`, duration(kernels / (calls || 1)), percent(idle),
       styled('span', {}, {'margin-left': `${depth}em`}, name)];
  const time = ns => duration(ns || null);
  const line = ({
    gpu,
    backward,
    idle,
    name,
    text
  }) => [time(gpu), time(backward), time(idle), element('span', {}, name, text && element('code', {}, text))];
  const named = ({gpu, backward, name}) => [time(gpu), time(backward), name];
  const operator = ({gpu, rate, share, name}) => [time(gpu), rate || '-', share || '-', name];
  return [
    ...isAboutMemory ? memory : [],
    account,
    section('What the GPU works on', run.work && element('p', {}, run.work)),
    section('How near it comes to its limits', run.use && element('p', {}, run.use)),
    section(
        'Your lines, in a mean step',
        table(['GPU', 'of it backward', 'GPU idle', 'line'], run.lines.map(line), 3)),
    section('GPU time and idle time, by stack', run.flames.length > 0 && flameChart(run.flames)),
    section(
        run.steps > 0 ? `A typical step: number ${run.timeline.step + 1} of ${run.steps}` : 'The whole span',
        run.timeline.length > 0 && timelineChart(run.timeline)),
    section('Each step, with that one marked', run.steps > 1 && stepChart(run)),
    ...isAboutMemory ? [] : memory,
    section('Modules', table(['GPU', 'of it backward', 'module'], run.modules.map(named), 2)),
    section('Operators', table(['GPU', 'rate', 'of peak', 'operator'], run.operators.map(operator), 3)),
    section('The longest kernels', table(['a step', 'share', 'calls', 'kernel'], run.kernels.map(kernel), 3)),
    section('Scopes', table(['calls', 'kernels a call', 'GPU idle', 'scope'], run.scopes.map(scope), 3)),
    others,
    section('Notes', element('div', {}, ...run.notes.map(faint))),
  ];
}

function explanationPage({run}) {
  return [
    element('h1', {}, headline(run)),
    faint(
        run.steps > 0 ? `${hasFailed(run) ? `a step took ${duration(run.step)}, ` : ''}the median of ${
                            run.kind}; ${run.place}` :
                        run.place),
    run.budget && budgetBar(run, total(run)), ...findings(run), ...details(run)
  ];
}

function comparisonPage({before, after, verdict, changes, lines, memory, differences, notCompared}) {
  const scale = Math.max(total(before), total(after));
  const change = each =>
      [duration(each.before), duration(each.after),
       `${each.after > each.before ? '+' : ''}${duration(each.after - each.before)}`, each.subject];
  const hosts = element(
      'div', {},
      table(['', 'before', 'after'], differences, 0) || element('p', {}, 'No difference is known.'),
      notCompared.length > 0 && faint(`not in both files: ${notCompared.join(', ')}`));
  const side =
      (title, run) => [element('h2', {}, title), faint(run.place), ...findings(run), ...details(run)];
  return [
    element(
        'h1', {},
        `${before.steps > 0 ? 'A step' : 'The span'} went from ${duration(before.step)} to ${
            duration(after.step)}`),
    findingBox(verdict),
    section('Before', budgetBar(before, scale)),
    section('After', budgetBar(after, scale)),
    section('Which lines changed', table(['before', 'after', 'change', 'line'], lines.map(change), 3)),
    section('What moved, in a mean step', table(['before', 'after', 'change', ''], changes.map(change), 3)),
    section(
        'How the peak of GPU memory moved',
        table(
            ['before', 'after', 'change', ''],
            memory.map(
                ([earlier, later, what]) =>
                    [bytesText(earlier), bytesText(later),
                     `${later > earlier ? '+' : ''}${bytesText(later - earlier)}`, what]),
            3)),
    section('What differs between the hosts', hosts),
    ...side('The run after', after),
    ...side('The run before', before),
  ];
}

const data = JSON.parse(document.getElementById('data').textContent);
document.querySelector('main').append(
    ...(data.run ? explanationPage(data) : comparisonPage(data)).filter(part => part));
document.title = `gpuguard: ${document.querySelector('h1').textContent}`;
