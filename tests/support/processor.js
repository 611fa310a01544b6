// Runs trace_processor_shell, a node script, again and again in one process. Most of the time of a
// single run goes into compiling the engine's WebAssembly, which happens here only once. Each run
// still gets an instance of its own, so no query sees another's trace.
//
// A line of stdin is the arguments of a run, as a JSON list. A line of stdout is its result.
'use strict';
const fs = require('fs');
const readline = require('readline');
const v8 = require('v8');

const shell = fs.realpathSync(process.argv[2]);

// The shell turns the optimising compiler off for a small trace, but over many runs that pays.
v8.setFlagsFromString = () => {};

// The shell compiles the engine and one tiny module, which their sizes tell apart.
const firstOfSize = new Map();
WebAssembly.Module = new Proxy(WebAssembly.Module, {
  construct(Module, [bytes]) {
    if (!firstOfSize.has(bytes.length)) firstOfSize.set(bytes.length, new Module(bytes));
    return firstOfSize.get(bytes.length);
  },
});

readline.createInterface({input: process.stdin}).on('line', (line) => {
  const result = {stdout: '', stderr: '', succeeded: false};
  console.log = (text) => { result.stdout += `${text}\n`; };
  console.error = process.stderr.write = (text) => { result.stderr += text; };
  process.argv = [process.argv[0], shell, ...JSON.parse(line)];
  process.exitCode = 0;
  delete require.cache[shell];
  require(shell);
  result.succeeded = process.exitCode === 0;
  process.stdout.write(`${JSON.stringify(result)}\n`);
});
