import type { VNode } from 'preact';

export function Brand(): VNode {
  return (
    <span class="brand">
      <img src="console/icon.svg" alt="" width="24" height="24" /> Earmark
    </span>
  );
}

export function SignIn({ problem, onKey }: { problem: string | undefined; onKey: (key: string) => void }): VNode {
  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    onKey((new FormData(event.currentTarget as HTMLFormElement).get('key') as string).trim());
  };
  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <Brand />
        <h1>Sign in</h1>
        <p>The console only reads, and shows what your key may see. The key stays in this tab.</p>
        <label for="key">Key</label>
        <input
          id="key"
          name="key"
          type="password"
          autocomplete="off"
          pattern="\s*[!-~][ -~]*"
          title="A key has only ASCII characters"
          required
          autofocus
        />
        {problem && (
          <div class="failure" role="alert">
            {problem}
          </div>
        )}
        <button class="primary">Sign in</button>
        <p class="note">
          An admin can make you one with <code>earmark keys create --role reader</code>
        </p>
      </form>
    </main>
  );
}
