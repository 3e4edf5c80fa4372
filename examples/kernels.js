// A backend in JavaScript:  opvet run weblas-sscal -b "exec:command=node kernels.js"
function run({ op, attrs, inputs, outputs }, memory) {
  if (inputs.concat(outputs).some((t) => t && (t.dtype !== "float32" || t.layout))) return "only row-major float32";
  const [y, a, b] = [outputs[0], ...inputs].map((t) => t && new Float32Array(memory, t.offset, t.size));
  if (op === "Affine") return void a.forEach((x, i) => (y[i] = attrs.alpha * x + attrs.beta));
  if (op !== "MatMul" || inputs.some((t) => t.shape.length !== 2)) return "only Affine, and MatMul of matrices";
  const [k, n] = inputs[1].shape;
  for (let i = 0; i < y.length; i++) {
    let sum = 0;
    for (let p = 0; p < k; p++) sum += a[Math.floor(i / n) * k + p] * b[p * n + (i % n)];
    y[i] = sum;
  }
}

// The protocol. `run` returns nothing, or its reason to decline.
let parts = [], count = 0, needed = 0;
process.stdout.write(`opvet 1 node ${process.version}\n`);
process.stdin.on("data", (chunk) => {
  parts.push(chunk);
  if ((count += chunk.length) < needed) return;
  const data = Buffer.concat(parts), first = data.indexOf("\n"), start = data.indexOf("\n", first + 1) + 1;
  if (!start) return;
  const [, tag, size] = data.toString("utf8", 0, first).split(" ");
  if (count < (needed = start + Number(size))) return;
  const memory = new Uint8Array(data.subarray(start)); // a copy, which is aligned
  const reason = run(JSON.parse(data.toString("utf8", first, start)), memory.buffer);
  const reply = reason ? [`unsupported ${tag} ${reason}\n`] : [`ok ${tag}\n`, memory, `end ${tag}\n`];
  process.stdout.write(Buffer.concat(reply.map((part) => Buffer.from(part))));
  [parts, count, needed] = [[], 0, 0];
});
