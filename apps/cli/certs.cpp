#include <fmt/format.h>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/enroll.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

/// Each command of `weft certs` uses some of these.
struct CertsArguments {
  std::filesystem::path authority;
  std::string name;
  CertificateRole role = CertificateRole::site;
  std::optional<std::filesystem::path> request;
  std::filesystem::path out;
  int days = 0;
  std::string serial;
};

void show(const std::vector<IssuedCertificate>& certificates) {
  Rows rows{{"name", "role", "serial", "expires", ""}};
  for (const auto& [name, role, serial, expires, revoked] : certificates) {
    rows.push_back({name, to_string(role), serial, expires, revoked ? "revoked" : ""});
  }
  print_table(rows);
}

void run_certs_init(const CertsArguments& arguments) {
  const std::filesystem::path& folder = arguments.authority;
  Authority::create(folder, std::chrono::days(arguments.days));
  print_line(fmt::format("wrote {}, for everybody, and {}, to keep secret",
                         (folder / "ca.pem").string(), (folder / "ca.key").string()));
}

void run_certs_request(const CertsArguments& arguments) {
  const std::filesystem::path request = request_certificate(arguments.name, arguments.out);
  print_line(fmt::format("wrote {}, for the authority, and {}, to keep secret", request.string(),
                         (arguments.out / (arguments.name + ".key")).string()));
}

void run_certs_issue(const CertsArguments& arguments) {
  const TlsFiles files = Authority(arguments.authority)
                             .issue(arguments.name, arguments.role, arguments.out,
                                    arguments.request, std::chrono::days(arguments.days));
  print_line(fmt::format(
      "wrote {}, for the {} {}{}", files.cert.string(), to_string(arguments.role), arguments.name,
      files.key.empty() ? "" : ", and " + files.key.string() + ", to keep secret"));
}

void run_certs_revoke(const CertsArguments& arguments) {
  show(Authority(arguments.authority).revoke(arguments.name, arguments.serial));
  print_line(fmt::format("wrote {}; copy it to every machine that has the old one",
                         (arguments.authority / "crl.pem").string()));
}

void run_certs_list(const CertsArguments& arguments) {
  show(Authority(arguments.authority).list());
}

}  // namespace

CLI::Option* add_role(CLI::App& command, CertificateRole& target,
                      const std::vector<CertificateRole>& roles) {
  std::string choices;
  for (const CertificateRole role : roles) {
    if (!choices.empty()) choices += role == roles.back() ? " or " : ", ";
    choices += to_string(role);
  }
  const std::function<void(const std::string&)> store = [&target, roles,
                                                         choices](const std::string& text) {
    for (const CertificateRole role : roles) {
      target = role;
      if (to_string(role) == text) return;
    }
    throw CLI::ValidationError("--role", "must be " + choices + ", not " + quote(text));
  };
  return command.add_option_function("--role", store, choices)->type_name("ROLE");
}

void add_days(CLI::App& command, int& days, int usual, const std::string& help) {
  command.add_option("--days", days, help)
      ->type_name("N")
      ->default_val(usual)
      ->check(CLI::Range(1, 36500).description(""));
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

  const auto [init, made] = add("init", "Make an authority", run_certs_init);
  add_text(*init, "DIR", "", made->authority, "Its folder")->required();
  add_days(*init, made->days, 3650, "How long it is valid");

  add_certs_of_enrollment(certs);

  const auto [request, asked] =
      add("request", "Make a key, and a request to sign it", run_certs_request);
  add_text(*request, "NAME", "", asked->name, "Of the site")->required();
  add_text(*request, "--out", "DIR", asked->out, "For NAME.key and NAME.csr (default: here)");

  const auto [issue, issued] = add("issue", "Issue a certificate", run_certs_issue);
  add_text(*issue, "NAME", "", issued->name, "The name of its holder")->required();
  add_text(*issue, "--ca", "DIR", issued->authority, "The authority's folder")->required();
  using enum CertificateRole;
  add_role(*issue, issued->role, {site, coordinator, submitter, observer})->required();
  add_text(*issue, "--request", "NAME.csr", issued->request, "Without it, a key is made too");
  add_text(*issue, "--out", "DIR", issued->out, "For NAME.pem and NAME.key (default: here)");
  add_days(*issue, issued->days, 365, "How long it is valid");

  const auto [revoke, revoked] =
      add("revoke", "Revoke the certificates of a name", run_certs_revoke);
  add_text(*revoke, "NAME", "", revoked->name, "Their holder")->required();
  add_text(*revoke, "--ca", "DIR", revoked->authority, "The authority's folder")->required();
  add_text(*revoke, "--serial", "HEX", revoked->serial, "Only this one, and its renewals");

  const auto [list, listed] = add("list", "Show what an authority has issued", run_certs_list);
  add_text(*list, "--ca", "DIR", listed->authority, "The authority's folder")->required();

  certs.footer(R"(Examples:
  weft certs init ca
  weft certs issue hub --role coordinator --ca ca
  weft certs token north --ca ca
  weft certs request north
  weft certs issue north --role site --ca ca --request north.csr
  weft certs revoke north --ca ca)");
}

}  // namespace weft::cli
