// The command line of `weft`: its flags, its help, and its exit status.

#include <CLI/CLI.hpp>
#include <new>
#include <weft/log.hpp>
#include <weft/version.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {
namespace {

constexpr int status_failed = 1;
constexpr int status_usage = 2;
constexpr int status_signalled = 128;

/// An empty argument is most likely an unset shell variable.
std::string refuse_empty(const std::string& text) {
  return text.empty() ? "must not be empty" : "";
}

/// Adds an argument whose text is stored in `target` without parsing. It must not be empty.
template <class Target>
CLI::Option* add_text(CLI::App& command, const std::string& name, const std::string& kind,
                      Target& target, const std::string& help) {
  const std::function<void(const std::string&)> store = [&target](const std::string& text) {
    target = text;
  };
  return command.add_option_function(name, store, help)->type_name(kind)->check(refuse_empty);
}

void add_device(CLI::App& command, std::optional<Device>& target, const std::string& help) {
  const std::function<void(const std::string&)> store = [&target](const std::string& text) {
    try {
      target = parse_device(text);
    } catch (const Error& error) {
      throw CLI::ValidationError("--device", error.what());
    }
  };
  command.add_option_function("--device", store, help)->type_name("cpu|cuda[:N]");
}

/// `format` must live as long as the command's callback.
void add_format(CLI::App& command, FileFormat& format) {
  add_text(command, "--encoding", "NAME", format.encoding, "Of a table or text (default: UTF-8)");
  const auto add_mark = [&](const std::string& name, std::optional<char>& mark) {
    const std::function<void(const std::string&)> store = [&mark](const std::string& text) {
      mark = text[0];
    };
    return command.add_option_function(name, store, "Of a table, if Weft cannot detect it")
        ->type_name("CHARACTER")
        ->check([](const std::string& text) {
          return text.size() == 1 ? "" : "must be one character";
        });
  };
  add_mark("--delimiter", format.delimiter);
  add_mark("--decimal", format.decimal)->check([](const std::string& text) {
    return text == "." || text == "," ? "" : "must be a point or a comma";
  });
  command.add_option("--header", format.header, "Whether the first row names the columns")
      ->type_name("true|false");
  command.add_option("--quotes", format.quotes, "Whether a cell may be in quotes (default: true)")
      ->type_name("true|false");
  command.add_option("--skip", format.skip, "Lines above the table")->type_name("N");
  add_text(command, "--column", "COLUMN", format.column, "Of a table: the images or the text");
  add_text(command, "--folder", "DIR", format.folder, "Where they are (default: with the list)");
}

void add_security(CLI::App& command, TlsFiles& tls, bool& insecure) {
  add_text(command, "--tls-ca", "FILE", tls.ca, "The authorities to trust");
  add_text(command, "--tls-cert", "FILE", tls.cert, "This end's certificate");
  add_text(command, "--tls-key", "FILE", tls.key, "Its key");
  add_text(command, "--tls-crl", "FILE", tls.crl, "The authorities' revocation lists");
  command.add_flag_callback(
      "--insecure", [&insecure] { insecure = true; }, "Allow links in the clear off loopback");
}

void add_monitoring(CLI::App& command, Monitoring& monitoring) {
  add_text(command, "--metrics", "HOST:PORT", monitoring.metrics, "Serve Prometheus metrics there");
  command.add_flag("--metrics-public", monitoring.is_public,
                   "Allow a metrics address off loopback");
  const std::function<void(const std::string&)> store = [&monitoring](const std::string& format) {
    monitoring.logs_json = format == "json";
    if (format == "json") log_as_json();
  };
  command.add_option_function("--log-format", store, "Of standard error (default: text)")
      ->type_name("text|json")
      ->check(CLI::IsMember({"text", "json"}).description(""));
}

/// The flags with which the ranks of a launcher meet. `usual` names the default folder.
void add_rendezvous(CLI::App& command, LaunchOptions& launch, const std::string& usual) {
  add_text(command, "--rendezvous", "DIR|HOST:PORT", launch.rendezvous,
           "Where a launcher's ranks meet (default: " + usual + ")");
  add_text(command, "--interface", "NAME", launch.network_interface,
           "Rank 0's network interface, such as ib0 (default: any)");
  const std::function<void(const double&)> store = [&launch](double seconds) {
    if (!(seconds > 0 && seconds <= 1e9)) {
      throw CLI::ValidationError("--launch-timeout", "must be above 0, and at most 1e9");
    }
    launch.timeout =
        std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
  };
  command
      .add_option_function("--launch-timeout", store,
                           "How long ranks wait for each other (default: 300)")
      ->type_name("SECONDS");
}

void add_init(CLI::App& app) {
  const auto arguments = std::make_shared<DataDescription>();
  CLI::App& init = *app.add_subcommand("init", "Print a first job for a data file");
  add_text(init, "FILE", "", arguments->file, "CSV, TSV, .txt, an array, or a folder of images")
      ->required();
  add_text(init, "--label", "COLUMN", arguments->label, "A name or number; for an array, a file");
  init.add_option("--ignore", arguments->ignore, "Columns to leave out")->type_name("COLUMN");
  init.add_option("--categories", arguments->categories, "Columns of codes")->type_name("COLUMN");
  add_format(init, arguments->format);
  init.footer(R"(Examples:
  weft init patients.csv --label outcome --ignore id > job.toml
  weft init images.npy --label labels.npy > job.toml
  weft init photos > job.toml
  weft init photos.csv --column file --label species > job.toml
  weft init novel.txt > job.toml)");
  init.callback([arguments] { run_init(*arguments); });
}

void add_train(CLI::App& app, std::vector<std::string> command_line) {
  const auto arguments = std::make_shared<TrainArguments>();
  arguments->launch.command = std::move(command_line);
  CLI::App& train = *app.add_subcommand("train", "Train a job's model over its sites or nodes");
  add_text(train, "JOB", "", arguments->job, "A TOML file: model, training and sites")->required();
  add_text(train, "--out", "DIR", arguments->options.out, "The run's folder")->required();
  add_monitoring(train, arguments->monitoring);
  add_text(train, "--trace", "FILE", arguments->options.trace,
           "Write a timeline that Perfetto opens");
  add_device(train, arguments->options.device, "Where simulated sites or nodes train");
  add_text(train, "--listen", "HOST:PORT", arguments->overrides.listen,
           "Train over sites or nodes that dial in there");
  add_security(train, arguments->overrides.tls, arguments->overrides.insecure);
  add_rendezvous(train, arguments->launch, "--out");
  CLI::Option* resume = train.add_flag_callback(
      "--resume", [arguments] { arguments->options.resume = true; }, "Go on from DIR's checkpoint");
  train
      .add_flag_callback(
          "--overwrite", [arguments] { arguments->options.overwrite = true; },
          "Replace a run that is in DIR")
      ->excludes(resume);
  train.footer(R"(After each round, DIR has the model (model.safetensors for PyTorch, model.plan
for weft predict), a checkpoint, one more line of metrics.jsonl, and report.html
for a browser. Ctrl-C keeps them. With LoRA, adapter/ for PEFT takes the place of
model.safetensors.

Under srun, mpirun, torchrun or an Indexed Job, rank 0 runs the job, and the
other ranks are the nodes of its [parallel] table; see weft launch --help.

A small job, whose four sites are processes on this machine:
  [model]
  input = [784]
  layers = [{ type = "linear", out = 10 }]
  [train]
  dataset = "digits"
  loss = "cross_entropy"
  optimizer = { type = "adam", lr = 0.001 }
  [federation]
  rounds = 5
  [simulate]
  sites = 4
  features = "images.npy"
  labels = "labels.npy"

Example:
  weft train job.toml --out runs/first --metrics 127.0.0.1:9464)");
  train.callback([arguments] { run_train(*arguments); });
}

/// The position of PROGRAM in `weft launch [FLAG...] PROGRAM [ARG...]`, or the number of words if
/// there is none. CLI11 must not see the words after it, since it would take some for its own.
std::size_t program_position(const CLI::App& launch, const std::vector<std::string>& words) {
  if (words.size() < 2 || words[1] != launch.get_name()) return words.size();
  std::size_t at = 2;
  while (at < words.size() && words[at].starts_with('-')) {
    const CLI::Option* flag = launch.get_option_no_throw(words[at]);
    at += flag != nullptr && flag->get_items_expected_min() > 0 ? 2 : 1;
  }
  return std::min(at, words.size());
}

/// Takes the launched program's arguments off the end of `command_line`.
void add_launch(CLI::App& app, std::vector<std::string>& command_line) {
  const auto options = std::make_shared<LaunchOptions>();
  CLI::App& command =
      *app.add_subcommand("launch", "Run your program with a node in each other rank");
  command.add_option("PROGRAM", "The driver; all that follows is its arguments")
      ->check(refuse_empty)
      ->required();
  command.add_option("-n,--ranks", options->size, "Without a launcher: the driver and N - 1 nodes")
      ->type_name("N");
  add_rendezvous(command, *options, "this folder");
  const std::function<void(const std::string&)> store = [options](const std::string& kind) {
    options->device = parse_device(kind).kind;
  };
  command.add_option_function("--device", store, "Of the nodes (default: cuda, if there are GPUs)")
      ->type_name("cpu|cuda")
      ->check(CLI::IsMember({"cpu", "cuda"}).description(""));
  command
      .add_option("--threads", options->threads, "Of each node (default: its share of the cores)")
      ->type_name("N");
  add_monitoring(command, options->monitoring);
  command.footer(R"(Rank 0 runs PROGRAM, which gets its nodes from cluster.launched(). Each other
rank runs a node, and restarts it if it dies. Every rank ends with PROGRAM, and
with its exit status. The links use TLS, with certificates that Weft makes.

The ranks meet in a folder that they share. If there is none, give rank 0's
address as --rendezvous, and the same secret to all in WEFT_SECRET.

Examples:
  weft launch -n 5 ./program --epochs 3
  srun -n 5 weft launch python script.py
  mpirun -n 5 weft launch ./program
  torchrun --nproc-per-node 5 --no-python weft launch ./program)");
  command.callback([options] { run_launch(*options); });

  const std::size_t program = program_position(command, command_line);
  options->command.assign(command_line.begin() + std::ptrdiff_t(program), command_line.end());
  if (program < command_line.size()) command_line.resize(program + 1);
}

void add_node(CLI::App& app) {
  const auto flags = std::make_shared<NodeArguments>();
  CLI::App& node = *app.add_subcommand("node", "Serve a site's data and compute to a coordinator");
  add_text(node, "--name", "NAME", flags->name, "Letters, digits, '-', '_' or '.'");
  add_text(node, "--listen", "HOST:PORT", flags->listen, "For drivers; port 0 picks a free one");
  add_text(node, "--join", "HOST:PORT", flags->join,
           "A coordinator to dial, whenever there is no link");
  add_text(node, "--proxy", "HOST:PORT", flags->proxy, "An HTTP proxy to join through");
  add_security(node, flags->tls, flags->insecure);
  add_monitoring(node, flags->monitoring);
  add_text(node, "--config", "SITE.toml", flags->config, "The site's datasets and settings");
  node.add_option("--heartbeat-timeout", flags->heartbeat_timeout,
                  "Drop a peer that is silent this long (default: 20)")
      ->type_name("SECONDS");
  node.add_option("--threads", flags->threads,
                  "Threads that compute (default: one for each core it may use)")
      ->type_name("N");
  add_device(node, flags->device, "Where it trains; see weft devices (default: cpu)");
  node.add_flag("--supervised", flags->is_supervised)->group("");  // Hidden: it is for weft launch.
  node.footer(R"(Prints "listening on HOST:PORT" or "joining HOST:PORT" once it is ready, and
serves until Ctrl-C or SIGTERM. Each flag is also a key of SITE.toml, where the
flag wins:
  name = "north"
  join = "hub@hub.example.org:7700"
  state_dir = "state"
  tls = { ca = "ca.pem", cert = "north.pem", key = "north.key" }
  [datasets.digits]
  features = "images.npy"
  labels = "labels.npy"

No job runs on a dataset until you approve it (see weft review), or name its
coordinator in the dataset's table, as in trust = ["hub"].

Examples:
  weft node --config north.toml
  weft node --name bob --listen 127.0.0.1:0)");
  node.callback([flags] { run_node(*flags); });
}

void add_review(CLI::App& app) {
  const auto arguments = std::make_shared<ReviewArguments>();
  CLI::App& review = *app.add_subcommand("review", "Show the jobs that wait for a site's owner");
  add_text(review, "--config", "SITE.toml", arguments->config, "The site's file")->required();
  review.add_flag("--all", arguments->all, "Also those that are approved or rejected");
  review.add_flag("--details", arguments->details, "Also every setting and op");
  review.add_flag("--json", arguments->json, "Print one JSON list");
  review.footer(R"(Says who asks, what would run on which columns, what would leave the site, and
what protects it. Run it at the site, as the site's user.

Example:
  weft review --config site.toml)");
  review.callback([arguments] { run_review(*arguments); });
}

/// Adds the subcommand `weft approve` or `weft reject`.
void add_decision(CLI::App& app, const std::string& name, const std::string& help,
                  void (*run)(const std::string&, const std::filesystem::path&)) {
  const auto id = std::make_shared<std::string>();
  const auto config = std::make_shared<std::filesystem::path>();
  CLI::App& command = *app.add_subcommand(name, help);
  add_text(command, "ID", "", *id, "Of a request, from weft review")->required();
  add_text(command, "--config", "SITE.toml", *config, "The site's file")->required();
  command.footer(R"(The site needs no restart. The decision is recorded in its audit log, and lasts
until you change it.

Example:
  weft )" + name +
                 " 5d41402abc4b2a76b9719d911017c592 --config site.toml");
  command.callback([=] { run(*id, *config); });
}

void add_report(CLI::App& app) {
  const auto arguments = std::make_shared<ReportArguments>();
  CLI::App& report = *app.add_subcommand("report", "Compare runs, in a table and in an HTML page");
  report.add_option("RUN", arguments->runs, "Folders of weft train")->type_name("")->required();
  add_text(report, "--out", "FILE.html", arguments->out, "(default: comparison.html)");
  report.footer(R"(For one run, it makes that folder's report.html afresh.

Example:
  weft report runs/fedavg runs/scaffold)");
  report.callback([arguments] { run_report(*arguments); });
}

void add_status(CLI::App& app) {
  const auto arguments = std::make_shared<StatusArguments>();
  CLI::App& status = *app.add_subcommand("status", "Show a coordinator's sites and its job");
  add_text(status, "ADDRESS", "", arguments->address, "HOST:PORT of a coordinator or a node")
      ->required();
  add_text(status, "--config", "FILE.toml", arguments->config, "A job, or a file with a key tls");
  add_security(status, arguments->tls, arguments->insecure);
  status.footer(R"(Over TLS it takes an observer's or a coordinator's certificate.

Examples:
  weft status localhost:7700 --config job.toml
  weft status hub.example.org:7700 --tls-ca ca.pem --tls-cert ada.pem --tls-key ada.key)");
  status.callback([arguments] { run_status(*arguments); });
}

void add_certs(CLI::App& app) {
  CLI::App& certs =
      *app.add_subcommand("certs", "Make an authority, and issue or revoke certificates");
  certs.require_subcommand(1);
  const auto add = [&](const std::string& name, const std::string& help, auto run) {
    const auto arguments = std::make_shared<CertsArguments>();
    CLI::App* command = certs.add_subcommand(name, help)->callback([=] { run(*arguments); });
    return std::pair(command, arguments.get());
  };
  const auto add_days = [](CLI::App& command, int& days, int usual) {
    command.add_option("--days", days, "How long it is valid")
        ->type_name("N")
        ->default_val(usual)
        ->check(CLI::Range(1, 36500).description(""));
  };

  const auto [init, made] = add("init", "Make an authority", run_certs_init);
  add_text(*init, "DIR", "", made->authority, "Its folder")->required();
  add_days(*init, made->days, 3650);

  const auto [request, asked] =
      add("request", "Make a key, and a request to sign it", run_certs_request);
  add_text(*request, "NAME", "", asked->name, "Of the site")->required();
  add_text(*request, "--out", "DIR", asked->out, "For NAME.key and NAME.csr (default: here)");

  const auto [issue, issued] = add("issue", "Issue a certificate", run_certs_issue);
  add_text(*issue, "NAME", "", issued->name, "The name of the site or coordinator")->required();
  add_text(*issue, "--ca", "DIR", issued->authority, "The authority's folder")->required();
  const std::function<void(const std::string&)> store =
      [&role = issued->role](const std::string& text) {
        for (const auto each :
             {CertificateRole::site, CertificateRole::coordinator, CertificateRole::observer}) {
          role = each;
          if (to_string(role) == text) return;
        }
        throw CLI::ValidationError("--role",
                                   "must be site, coordinator or observer, not " + quote(text));
      };
  issue->add_option_function("--role", store, "site, coordinator or observer")
      ->type_name("ROLE")
      ->required();
  add_text(*issue, "--request", "NAME.csr", issued->request, "Without it, a key is made too");
  add_text(*issue, "--out", "DIR", issued->out, "For NAME.pem and NAME.key (default: here)");
  add_days(*issue, issued->days, 365);

  const auto [revoke, revoked] =
      add("revoke", "Revoke the certificates of a name", run_certs_revoke);
  add_text(*revoke, "NAME", "", revoked->name, "Their holder")->required();
  add_text(*revoke, "--ca", "DIR", revoked->authority, "The authority's folder")->required();
  add_text(*revoke, "--serial", "HEX", revoked->serial, "Only this one");

  const auto [list, listed] = add("list", "Show what an authority has issued", run_certs_list);
  add_text(*list, "--ca", "DIR", listed->authority, "The authority's folder")->required();

  certs.footer(R"(Examples:
  weft certs init ca
  weft certs issue hub --role coordinator --ca ca
  weft certs request north
  weft certs issue north --role site --ca ca --request north.csr
  weft certs revoke north --ca ca)");
}

void add_predict(CLI::App& app) {
  const auto arguments = std::make_shared<PredictionFiles>();
  CLI::App& predict = *app.add_subcommand("predict", "Run a trained model on the rows of a file");
  add_text(predict, "MODEL", "", arguments->model, "A run's folder, a .plan or .onnx")->required();
  predict.add_option("INPUT", arguments->inputs, "NPY, IDX, CSV, TSV, text, an image or a folder")
      ->type_name("")
      ->check(refuse_empty)
      ->required();
  predict
      .add_option("--out", arguments->outputs, "NPY, safetensors, CSV, TSV, or a folder for masks")
      ->type_name("OUTPUT")
      ->allow_extra_args(false)
      ->check(refuse_empty)
      ->required();
  add_format(predict, arguments->format);
  predict.footer(R"(Give raw rows, as in training: the job's normalize is part of the model. The
result has the last layer's output for each row, such as a score for each class.
For a table or images, it has each row's class and probabilities, or its value.
A model with a tokenizer also takes a file with a text on each line.
For a model with several inputs or outputs, give each file as NAME=FILE.

Examples:
  weft predict runs/first images.npy --out scores.npy
  weft predict runs/first patients.csv --out outcomes.csv
  weft predict runs/first photos --out classes.csv
  weft predict runs/first scans --out masks
  weft predict runs/first ids=ids.npy mask=mask.npy --out outputs.safetensors)");
  predict.callback([arguments] { run_predict(*arguments); });
}

void add_export(CLI::App& app) {
  const auto arguments = std::make_shared<ExportArguments>();
  CLI::App& command =
      *app.add_subcommand("export", "Write a trained model as one file, or as a LoRA adapter");
  add_text(command, "MODEL", "", arguments->model, "A run's folder, or a .plan")->required();
  add_text(command, "--out", "PATH", arguments->out,
           "A .onnx, .plan or .safetensors file, or FOLDER/")
      ->required();
  command.add_flag_callback(
      "--no-merge", [arguments] { arguments->options.merge = false; },
      "Keep LoRA adapters apart from their layers");
  command.footer(R"(A .onnx or .plan file has the weights, and computes what weft predict does. A
.safetensors file has the weights for PyTorch's load_state_dict. In all three,
LoRA adapters are merged into their layers. A folder gets the adapter alone, for
PEFT.

Examples:
  weft export runs/first --out model.onnx
  weft export runs/lora --out merged.safetensors
  weft export runs/lora/best.plan --out best_adapter/)");
  command.callback([arguments] { run_export(*arguments); });
}

void add_inspect(CLI::App& app) {
  const auto path = std::make_shared<std::filesystem::path>();
  CLI::App& inspect = *app.add_subcommand("inspect", "Show what a job, plan or weights file holds");
  add_text(inspect, "PATH", "", *path, "A run's folder, a .plan, .onnx, .toml or .safetensors")
      ->required();
  inspect.footer(R"(For a job or a plan, prints each op with its shape and source line, and then
which parameters can get no gradient, and why. For a job, the first lines give
the one fingerprint that a site's owner approves. Trains nothing.

Examples:
  weft inspect job.toml
  weft inspect runs/first
  weft inspect runs/first/model.safetensors)");
  inspect.callback([path] { run_inspect(*path); });
}

void add_privacy(CLI::App& app) {
  const auto arguments = std::make_shared<PrivacyArguments>();
  CLI::App& command =
      *app.add_subcommand("privacy", "Compute the epsilon of DP-SGD, or the noise for one");
  auto* noise = command.add_option("--noise", arguments->noise, "As a multiple of the clip");
  auto* target = command.add_option("--epsilon", arguments->epsilon, "Find the noise for this");
  auto* rate = command.add_option("--sample-rate", arguments->sample_rate,
                                  "The batch size divided by the number of rows");
  auto* steps = command.add_option("--steps", arguments->steps, "Of all rounds together");
  command.add_option("--delta", arguments->delta, "(default: 1e-5)");
  auto* ledger =
      add_text(command, "--ledger", "FILE", arguments->ledger, "Start from what a site has spent");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  noise->needs(rate, steps);
  target->needs(rate, steps)->excludes(noise, ledger);
  command.footer(R"(Examples:
  weft privacy --noise 1.5 --sample-rate 0.04 --steps 2250 --delta 1e-5
  weft privacy --epsilon 3 --sample-rate 0.04 --steps 2250 --json
  weft privacy --ledger /var/lib/weft/privacy/patients.json)");
  command.callback([arguments] { run_privacy(*arguments); });
}

void add_devices(CLI::App& app) {
  const auto checks = std::make_shared<bool>();
  CLI::App& command =
      *app.add_subcommand("devices", "List this machine's CPU and GPUs, or say why it has no GPU");
  command.add_flag("--check", *checks, "Compare each GPU's kernels with the CPU's");
  command.callback([checks] { run_devices(*checks); });
}

/// What is wrong with a command line, and where to find help.
std::string usage_error(const CLI::App& app, const CLI::ParseError& error) {
  std::string command = "weft";
  for (const CLI::App* chosen = &app; !chosen->get_subcommands().empty();) {
    chosen = chosen->get_subcommands()[0];
    command += " " + chosen->get_name();
  }
  std::string problem = error.what();
  // CLI11 reports what is missing first, but a misspelt word is the likelier cause.
  if (const std::vector<std::string> extra = app.remaining(true); !extra.empty()) {
    problem = "unexpected " + quote(extra[0]);
  }
  return problem + "; see " + command + " --help";
}

int run(int argc, char** argv) {
  std::vector<std::string> command_line(argv, argv + argc);
  CLI::App app("Weft trains one model on data that sits on different machines.", "weft");
  app.set_version_flag("--version", "weft " + std::string(version()));
  app.require_subcommand(1);
  add_init(app);
  add_train(app, command_line);
  add_launch(app, command_line);
  add_node(app);
  add_review(app);
  add_decision(app, "approve", "Let a job run on a site's data", run_approve);
  add_decision(app, "reject", "Refuse a job, or withdraw its approval", run_reject);
  add_status(app);
  add_report(app);
  add_certs(app);
  add_predict(app);
  add_export(app);
  add_inspect(app);
  add_privacy(app);
  add_devices(app);
  app.footer(R"(Examples:
  weft train job.toml --out runs/first
  weft predict runs/first images.npy --out scores.npy
  weft node --config north.toml

"weft SUBCOMMAND --help" tells more, and docs/jobs.md lists every key.)");

  try {
    app.parse(static_cast<int>(command_line.size()), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    print_error(argc == 1 ? "name a subcommand" : usage_error(app, error));
    if (argc == 1) std::cerr << '\n' << app.help();
    return status_usage;
  }
  return 0;
}

int fail(const std::string& message, int status) {
  print_error(message);
  return status;
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  using namespace weft::cli;
  try {
    weft::set_log_handler([](weft::LogLevel level, std::string_view text) { log(level, text); });
    return run(argc, argv);
  } catch (const DriverFailed& failed) {
    return failed.status;
  } catch (const Interrupted& interrupted) {
    return fail("interrupted", status_signalled + interrupted.signal);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", status_failed);
  } catch (const std::exception& error) {
    return fail(error.what(), status_failed);
  }
}
