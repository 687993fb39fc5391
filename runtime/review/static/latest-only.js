// Wraps an async function so that its calls never queue up, as for frames, which are slow to decode.
// Of the calls that come while it runs, only the last is made. Each returns a promise that settles once all are done.
export function latestOnly(work) {
  let nextArguments = null;
  let running = null;
  async function run() {
    try {
      while (nextArguments) {
        const currentArguments = nextArguments;
        nextArguments = null;
        await work(...currentArguments);
      }
    } finally {
      running = null;
    }
  }
  return (...callArguments) => {
    nextArguments = callArguments;
    running ??= run();
    return running;
  };
}
