// `weft enroll`, and the commands of `weft certs` that go with it: token, sign and renew.

#include "apps/cli/enroll.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <fstream>
#include <iostream>
#include <weft/enrollment.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"
#include "runtime/base/json_text.hpp"

namespace weft::cli {
namespace {

struct EnrollArguments {
  std::string token;
  std::optional<std::filesystem::path> token_file;
  std::string to;
  std::filesystem::path out;
  EnrollOptions options;
};

struct TokenArguments {
  std::string name;
  TokenOptions options;
  int days = 0;
  bool withdraws = false;
};

struct SignArguments {
  std::filesystem::path authority;
  std::string to;
  std::vector<std::string> confirmed;
  std::vector<std::string> rejected;
  SigningOptions options;
  int days = 0;
};

struct RenewArguments {
  std::string to;
  std::optional<std::filesystem::path> config;
  TlsFiles tls;
  bool insecure = false;  ///< Never set: a renewal needs TLS.
  std::string proxy;
};

/// Adds a flag that takes a whole number and a unit, such as 90s, 30m, 12h or 7d.
template <class Target>
void add_time_span(CLI::App& command, const std::string& name, Target& target,
                   const std::string& help) {
  const std::function<void(const std::string&)> store = [&target, name](const std::string& text) {
    constexpr std::string_view units = "smhd";
    constexpr std::array<std::int64_t, 4> unit_seconds{1, 60, 3600, 86400};
    std::uint32_t count = 0;
    const char* end = text.data() + text.size();
    const auto [unit, error] = std::from_chars(text.data(), end, count);
    if (error != std::errc() || end - unit != 1 || units.find(*unit) == std::string_view::npos) {
      throw CLI::ValidationError(name, "must be like 90s, 30m, 12h or 7d, not " + quote(text));
    }
    target = std::chrono::seconds(count * unit_seconds[units.find(*unit)]);
  };
  command.add_option_function(name, store, help)->type_name("TIME");
}

void add_coordinator(CLI::App& command, std::string& to, std::string& proxy) {
  add_text(command, "--to", "HOST:PORT", to, "Where weft serve listens")->required();
  add_text(command, "--proxy", "HOST:PORT", proxy, "An HTTP proxy to connect through");
}

std::string read_token(const EnrollArguments& arguments) {
  if (arguments.token.empty() == !arguments.token_file) {
    throw Error("give either a TOKEN, or - for standard input, or --token-file FILE");
  }
  if (!arguments.token_file && arguments.token != "-") return arguments.token;
  std::ifstream file;
  if (arguments.token_file) {
    file.open(*arguments.token_file);
    if (!file) {
      throw Error(fmt::format("cannot read {}: {}", arguments.token_file->string(),
                              std::generic_category().message(errno)));
    }
  }
  // One word, so that a token that is pasted at a terminal ends with its line.
  constexpr int longest = 4096;
  std::istream& in = arguments.token_file ? file : std::cin;
  std::string token;
  in.width(longest);
  in >> token;
  return token;
}

/// Whether `config` is a TOML file whose key tls names this certificate and key.
bool names_files(const std::filesystem::path& config, const TlsFiles& files) {
  try {
    const std::optional<TlsFiles> named = load_link_options(config).tls;
    std::error_code ignored;
    return named && std::filesystem::equivalent(named->cert, files.cert, ignored) &&
           std::filesystem::equivalent(named->key, files.key, ignored);
  } catch (const Error&) {
    return false;
  }
}

void run_enroll(EnrollArguments arguments) {
  // This goes to standard error, since standard output may be on its way into site.toml.
  arguments.options.on_waiting = [](const std::string& name, const std::string& fingerprint) {
    std::cerr << "waiting for the holder of the authority's key to run `weft certs sign`\n"
              << "if the holder asks, this request is " << name << '=' << fingerprint << '\n'
              << "you can stop now, and run the same command later\n";
  };
  const Enrolled enrolled =
      enroll(read_token(arguments), arguments.to, arguments.out, arguments.options);
  const auto name_of = [](const std::filesystem::path& file) { return file.filename().string(); };
  const TlsFiles& files = enrolled.files;
  const std::string tls =
      fmt::format(R"(tls = {{ ca = "{}", cert = "{}", key = "{}", crl = "{}" }})",
                  name_of(files.ca), name_of(files.cert), name_of(files.key), name_of(files.crl));
  const std::string address = arguments.to.substr(arguments.to.find('@') + 1);
  print_line(fmt::format("# Enrolled as the {} {}, until {}. Keep {} secret.",
                         to_string(enrolled.role), enrolled.name, enrolled.expires,
                         files.key.string()));
  for (const std::filesystem::path& old : enrolled.old_files) {
    print_line(fmt::format("# The old {} is kept as {}.", old.stem().string(), old.string()));
  }
  const bool is_site = enrolled.role == CertificateRole::site;
  const std::filesystem::path config =
      arguments.out / ((is_site ? "site" : enrolled.name) + ".toml");
  if (names_files(config, files)) {
    return print_line(fmt::format("# {} names these files, and needs no change.", config.string()));
  }
  if (is_site) {
    print_line("# If this site has run before, keep its state_dir, which has its approvals, audit");
    print_line(fmt::format("# log and privacy ledgers. The first lines of {}:", config.string()));
    print_line("join = " + detail::json_text(enrolled.coordinator + "@" + address));
    const std::string& proxy = arguments.options.client.proxy;
    if (!proxy.empty()) print_line("proxy = " + detail::json_text(proxy));
    print_line(R"(state_dir = "state")");
    return print_line(tls);
  }
  std::error_code ignored;  // The write reports it.
  if (std::filesystem::exists(config, ignored)) {
    print_line(fmt::format("# {} is left as it was. It needs this line:", config.string()));
    return print_line(tls);
  }
  if (!(std::ofstream(config) << tls << '\n' << std::flush)) {
    throw Error(fmt::format("cannot write {}: {}", config.string(),
                            std::generic_category().message(errno)));
  }
  print_line(fmt::format("# Try: weft status {} --config {}", address, config.string()));
}

void run_certs_token(TokenArguments arguments) {
  if (!arguments.withdraws) {
    arguments.options.certificate_lifetime = std::chrono::days(arguments.days);
    return print_line(make_token(arguments.name, arguments.options));
  }
  const std::size_t count = withdraw_tokens(arguments.name, arguments.options);
  if (count == 0) {
    throw Error(fmt::format("there is no token for {} that has yet to give a certificate",
                            quote(arguments.name)));
  }
  print_line(fmt::format("withdrew {} for {}", counted(static_cast<std::int64_t>(count), "token"),
                         arguments.name));
}

std::string decision_text(const CertificateRequest& request, bool only_lists) {
  using enum CertificateRequest::Decision;
  if (request.decision == granted) return only_lists ? "would be signed" : "signed";
  if (request.decision == unconfirmed) return "needs your confirmation: " + request.reason;
  return (only_lists ? "would be refused: " : "refused: ") + request.reason;
}

void run_certs_sign(SignArguments arguments) {
  SigningOptions& options = arguments.options;
  for (const std::string& each : arguments.confirmed) {
    const std::size_t mark = each.find('=');
    if (mark == std::string::npos) {
      throw Error(
          fmt::format("confirm a request as NAME=FINGERPRINT, as its `weft enroll` has "
                      "printed it, and not as {}",
                      quote(each)));
    }
    options.confirmed[each.substr(0, mark)] = each.substr(mark + 1);
  }
  options.rejected = {arguments.rejected.begin(), arguments.rejected.end()};
  options.certificate_lifetime = std::chrono::days(arguments.days);
  const std::vector<CertificateRequest> requests =
      sign_requests(arguments.authority, arguments.to, options);
  if (requests.empty()) return print_line("no request waits");

  Rows rows{{"name", "role", "request", "fingerprint", ""}};
  bool asks = false;
  for (const CertificateRequest& request : requests) {
    rows.push_back({request.name, to_string(request.role),
                    request.is_renewal ? "renewal" : "enrolment", request.fingerprint,
                    decision_text(request, options.only_list)});
    asks = asks || request.decision == CertificateRequest::Decision::unconfirmed;
  }
  print_table(rows);
  if (!asks) return;
  print_line("To confirm a request, ask its owner, and not the coordinator's operator, for the");
  print_line("NAME=FINGERPRINT that `weft enroll` has printed, and add that to this command.");
}

void run_certs_renew(const RenewArguments& arguments) {
  const ClusterOptions file =
      arguments.config ? load_link_options(*arguments.config) : ClusterOptions();
  const Renewed renewed = renew_certificate(
      arguments.to, {.tls = override_tls(file.tls, arguments.tls), .proxy = arguments.proxy});
  if (renewed.file.empty()) {
    throw Error(
        fmt::format("the renewal waits for the holder of the authority's key; run this "
                    "again after that, and before {}",
                    renewed.expires));
  }
  print_line(
      fmt::format("wrote {}, which is valid until {}", renewed.file.string(), renewed.expires));
}

void add_certs_token(CLI::App& certs) {
  const auto arguments = std::make_shared<TokenArguments>();
  TokenOptions& options = arguments->options;
  CLI::App& token = *certs.add_subcommand("token", "Print a one-time token for weft enroll");
  add_text(token, "NAME", "", arguments->name, "Of the site or person")->required();
  add_text(token, "--ca", "DIR", options.authority, "The authority's folder");
  add_text(token, "--state", "DIR", options.state, "The state folder of weft serve");
  using enum CertificateRole;
  add_role(token, options.role, {site, submitter, observer})
      ->description("site (default), submitter or observer");
  add_time_span(token, "--expires", options.valid_for, "When the token does (default: 7d)");
  add_days(token, arguments->days, 365, "How long the certificate is valid");
  token.add_flag("--withdraw", arguments->withdraws, "Instead, withdraw the tokens of NAME");
  token.footer(R"(Whoever has the token can enrol once under NAME, so send it in private.
With --ca alone, the token is signed with ca.key, on any machine that has it.
With --state, it is recorded at the coordinator, and needs no ca.key. If that
key is elsewhere, its holder must then confirm the request.

Examples:
  weft certs token north --ca ca
  weft certs token ada --role submitter --state state --expires 12h)");
  token.callback([arguments] { run_certs_token(*arguments); });
}

void add_certs_sign(CLI::App& certs) {
  const auto arguments = std::make_shared<SignArguments>();
  CLI::App& sign = *certs.add_subcommand("sign", "Sign the requests that wait at a coordinator");
  sign.add_option("NAME=FINGERPRINT", arguments->confirmed, "A request that you confirm")
      ->type_name("");
  add_text(sign, "--ca", "DIR", arguments->authority, "The authority's folder")->required();
  add_coordinator(sign, arguments->to, arguments->options.client.proxy);
  sign.add_flag("--list", arguments->options.only_list, "Only show the requests");
  sign.add_option("--reject", arguments->rejected, "Refuse the requests of this name")
      ->type_name("NAME")
      ->allow_extra_args(false);
  add_days(sign, arguments->days, 365, "How long a confirmed certificate is valid");
  sign.footer(R"(For the holder of ca.key, if the coordinator lacks it. Signs each renewal of a
certificate that this authority has issued and not revoked, and each enrolment
with a token from this authority. Any other request needs your confirmation.

Examples:
  weft certs sign --ca ca --to hub.example.org:7700)");
  sign.callback([arguments] { run_certs_sign(*arguments); });
}

void add_certs_renew(CLI::App& certs) {
  const auto arguments = std::make_shared<RenewArguments>();
  CLI::App& renew = *certs.add_subcommand("renew", "Renew a certificate before it expires");
  add_coordinator(renew, arguments->to, arguments->proxy);
  add_text(renew, "--config", "FILE.toml", arguments->config, "A file with a key tls");
  add_security(renew, arguments->tls, arguments->insecure);
  renew.remove_option(renew.get_option("--insecure"));
  renew.footer(R"(Replaces the certificate's file, and keeps its key. A site that joins a
coordinator does this by itself.

Examples:
  weft certs renew --to hub.example.org:7700 --config ada.toml)");
  renew.callback([arguments] { run_certs_renew(*arguments); });
}

}  // namespace

void add_certs_of_enrollment(CLI::App& certs) {
  add_certs_token(certs);
  add_certs_sign(certs);
  add_certs_renew(certs);
}

void add_enroll(CLI::App& app) {
  const auto arguments = std::make_shared<EnrollArguments>();
  CLI::App& enroll = *app.add_subcommand("enroll", "Get a certificate, with a one-time token");
  enroll.alias("enrol");
  add_text(enroll, "TOKEN", "", arguments->token, "From weft certs token, or - for standard input");
  add_text(enroll, "--token-file", "FILE", arguments->token_file, "A file with the token");
  add_coordinator(enroll, arguments->to, arguments->options.client.proxy);
  add_text(enroll, "--out", "DIR", arguments->out, "For the key and certificates (default: here)");
  add_time_span(enroll, "--wait", arguments->options.wait,
                "For the holder of ca.key (default: no limit)");
  enroll.footer(R"(Makes a private key, which stays on this machine, and has the coordinator's
authority certify it. Prints the lines for a site's site.toml. For a submitter
it writes NAME.toml, for the --config of weft submit. If it fails or is
stopped, run it again with the same token and --out.

With a new token, it replaces the key and certificate of an earlier enrolment
in that folder, and keeps copies. The site keeps its site.toml and state_dir.

Other users of this machine can see a TOKEN in the list of processes.

Examples:
  weft enroll weft1.site.north.Qk3v... --to hub.example.org:7700
  weft enroll --token-file north.token --to hub.example.org:7700 --out north)");
  enroll.callback([arguments] { run_enroll(*arguments); });
}

}  // namespace weft::cli
