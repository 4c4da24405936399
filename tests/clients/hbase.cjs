// Makes one chain of calls on npm's `hbase`, found at the path given, and prints the result as JSON.
// Standard input: {"options": {...}, "chain": [["table", "t"], ["row", "r"], ["get", "f:q"]]}

const { readFileSync } = require("node:fs");

/** @type {{options: object, chain: [string, ...unknown[]][]}} */
const { options, chain } = JSON.parse(readFileSync(0, "utf8"));

/**
 * @param {{code?: number | string} | null} error
 * @param {unknown} result
 */
function print(error, result) {
  console.log(JSON.stringify(error ? { error: error.code } : result));
}

chain.at(-1)?.push(print);
let subject = require(String(process.argv[2]))(options);
for (const [method, ...parameters] of chain) {
  subject = subject[method](...parameters);
}
