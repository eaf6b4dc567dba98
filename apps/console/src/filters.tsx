import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { useConsole } from './context.js';
import { words } from './format.js';
import { Link } from './link.js';
import { useLoading } from './loading.js';
import { filtering } from './view-state.js';
import { rangeOf, RANGES } from './range.js';
import { spendBy, valueOf } from './spend.js';

const SUBJECT = ['tenant_id', 'team_id', 'user_id', 'session_id', 'workflow_id', 'task_id'];
const MAX_SUGGESTIONS = 100;
const ANOTHER = ' another';

interface SelectProps {
  readonly label: string;
  readonly value: string;
  readonly options: readonly (readonly [value: string, text: string])[];
  readonly onPick: (value: string) => void;
}

function Select({ label, value, options, onPick }: SelectProps): VNode {
  const changed = (select: HTMLSelectElement): void => {
    const picked = select.value;
    // It shows what is in force, also if the choice is called off.
    select.value = value;
    onPick(picked);
  };
  return (
    <select aria-label={label} value={value} onChange={({ currentTarget }) => changed(currentTarget)}>
      {options.map(([option, text]) => (
        <option value={option}>{text}</option>
      ))}
    </select>
  );
}

/** Callers may use any names for dimensions, so one that is not listed can be typed. */
export function AttributePicker({ label, value, onPick }: Omit<SelectProps, 'options'>): VNode {
  const pick = (picked: string): void => {
    const name = picked === ANOTHER ? prompt('The name of a dimension, such as feature')?.trim() : picked;
    if (name) onPick(name);
  };
  const names = [...new Set([...SUBJECT, 'model', 'provider', 'class', ...useConsole().attributes, value])];
  const options = [...names.map((name) => [name, words(name)] as const), [ANOTHER, 'Another…'] as const];
  return (
    <label class="muted">
      <span class="minor">{label}</span> <Select label={label} value={value} options={options} onPick={pick} />
    </label>
  );
}

function NewFilter({ onDone }: { onDone: () => void }): VNode {
  const context = useConsole();
  const { viewState, me } = context;
  const [name, setName] = useState(me.tenant_id || viewState.filters.tenant_id ? 'team_id' : 'tenant_id');
  const { value: seen = [] } = useLoading(name, async () =>
    me.role === 'service' ? [] : (await spendBy(context, [name], MAX_SUGGESTIONS)).rows,
  );
  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    viewState.go(filtering({ [name]: new FormData(event.currentTarget as HTMLFormElement).get('value') as string }));
    onDone();
  };
  return (
    <form class="controls" onSubmit={submit} onKeyDown={({ key }) => key === 'Escape' && onDone()}>
      <AttributePicker label="Where" value={name} onPick={setName} />
      <input name="value" aria-label="Value" list="values" autocomplete="off" required ref={focus} />
      <datalist id="values">{seen.map((row) => valueOf(row, name) && <option value={valueOf(row, name)} />)}</datalist>
      <button class="primary">Apply</button>
      <button type="button" onClick={onDone}>
        Cancel
      </button>
    </form>
  );
}

const focus = (input: HTMLInputElement | null): void => queueMicrotask(() => input?.focus());

export function Filters(): VNode {
  const { viewState } = useConsole();
  const [adding, setAdding] = useState(false);
  return (
    <div class="controls filters">
      {Object.entries(viewState.filters).map(([name, value]) => (
        <span class="chip">
          <span class="muted">{words(name)}</span> <bdi>{value}</bdi>
          <Link to={filtering({ [name]: undefined })} label={`Remove the filter on ${words(name)}`}>
            ×
          </Link>
        </span>
      ))}
      {adding ? (
        <NewFilter onDone={() => setAdding(false)} />
      ) : (
        <button onClick={() => setAdding(true)}>+ Filter</button>
      )}
    </div>
  );
}

export function RangePicker(): VNode {
  const { viewState } = useConsole();
  const { name, from, to, zone } = rangeOf(viewState);
  const zones = new Set(['UTC', Intl.DateTimeFormat().resolvedOptions().timeZone, zone]);
  const days = { from: from.toISODate() ?? '', to: to.minus(1).toISODate() ?? '' };
  const pickRange = (range: string): void =>
    viewState.go({ range, ...(range === 'custom' ? days : { from: undefined, to: undefined }) });
  return (
    <div class="controls">
      <Select label="Period" value={name} options={Object.entries(RANGES)} onPick={pickRange} />
      {name === 'custom' &&
        Object.entries(days).map(([field, day]) => (
          <input
            type="date"
            aria-label={words(field)}
            min="2000-01-01"
            defaultValue={day}
            onChange={({ currentTarget: input }) => input.validity.valid && viewState.go({ [field]: input.value })}
          />
        ))}
      <Select
        label="Time zone"
        value={zone}
        options={[...zones].map((each) => [each, each])}
        onPick={(tz) => viewState.go({ tz })}
      />
    </div>
  );
}
