#include "tests/apps/workspace.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <sstream>
#include <weft/files.hpp>

#include "tests/support/metrics.hpp"

namespace weft::test {
namespace {

void write_images(const Scratch& scratch, const std::string& prefix, std::int64_t rows) {
  std::mt19937 random(rows);
  std::vector<std::uint8_t> pixels;
  std::vector<std::int64_t> labels;
  for (std::int64_t row = 0; row < rows; ++row) {
    labels.push_back(row % 3);
    for (int i = 0; i < 36; ++i) pixels.push_back(random() % 100 + (i / 12 == row % 3 ? 150 : 0));
  }
  save_npy(scratch / (prefix + "x.npy"), tensor(pixels, {rows, 6, 6}));
  save_npy(scratch / (prefix + "y.npy"), tensor(labels));
}

struct Status {
  char state = 'X';
  pid_t parent = 0;
};

Status status_of(const std::string& pid) {
  std::ifstream file("/proc/" + pid + "/stat");
  std::string line;
  Status status;
  if (std::getline(file, line)) {
    std::istringstream(line.substr(line.rfind(')') + 1)) >> status.state >> status.parent;
  }
  return status;
}

}  // namespace

std::string edited(std::string text, const Edits& edits) {
  for (const auto& [before, after] : edits) {
    const std::size_t start = text.find(before);
    if (start == std::string::npos) throw std::logic_error("nothing to replace: " + before);
    text.replace(start, before.size(), after);
  }
  return text;
}

// Lines 3 to 12 of the job.
const std::string small_model = R"(input = [1, 6, 6]
normalize = { mean = 100, std = 75.0 }
layers = [
  { type = "conv2d", out = 4, kernel = 3 },
  { type = "relu" },
  { type = "max_pool2d", kernel = 2 },
  { type = "flatten" },
  { type = "dropout", p = 0.1 },
  { type = "linear", out = 3 },
]
)";

// Lines 23 to 27.
const std::string small_simulate = R"([simulate]
sites = 3
partition = "iid"
features = "x.npy"
labels = "y.npy"
)";

// [train] is line 13, and [federation] line 20.
const std::string small_job = "seed = 7\n[model]\n" + small_model + R"([train]
dataset = "bands"
loss = "cross_entropy"
optimizer = { type = "sgd", lr = 0.1, momentum = 0.5 }
batch = 8
epochs = 2
shuffle = true
[federation]
strategy = "fedavg"
rounds = 3
)" + small_simulate + R"([evaluate]
features = "test_x.npy"
labels = "test_y.npy"
)";

Workspace::Workspace() {
  write_images(scratch, "", 100);
  write_images(scratch, "test_", 30);
}

std::string Workspace::write_job(const Edits& edits) const {
  return scratch.write("job.toml", edited(small_job, edits));
}

std::vector<std::string> Workspace::train_command(const Edits& edits, const std::string& out,
                                                  const std::vector<std::string>& flags) const {
  std::vector<std::string> command = weft_command({"train", write_job(edits), "--out", path(out)});
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

Outcome Workspace::train(const Edits& edits, const std::string& out,
                         const std::vector<std::string>& flags) const {
  return Process(train_command(edits, out, flags)).wait();
}

std::vector<std::map<std::string, double>> Workspace::metrics(const std::string& out) const {
  std::vector<std::map<std::string, double>> rounds;
  std::istringstream lines(scratch.read(out + "/metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const nlohmann::json object = nlohmann::json::parse(line);
    auto& round = rounds.emplace_back();
    for (const auto& [key, value] : object.items()) {
      if (value.is_null()) continue;
      round[key] = value.is_array() ? static_cast<double>(value.size()) : value.get<double>();
    }
  }
  return rounds;
}

std::string Workspace::listing(const std::string& folder) const {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(scratch / folder)) {
    names.insert(entry.path().filename());
  }
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : " ") + name;
  return text;
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    if (status_of(name).parent == parent) children.push_back(std::stoi(name));
  }
  return children;
}

bool is_alive(pid_t pid) {
  const char state = status_of(std::to_string(pid)).state;
  return state != 'X' && state != 'Z';
}

std::string exchange_bytes(const std::string& address, const std::string& bytes) {
  sockaddr_in peer{.sin_family = AF_INET};
  peer.sin_port = htons(std::stoi(address.substr(address.rfind(':') + 1)));
  peer.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  const int link = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const timeval limit{.tv_sec = patience.count()};
  setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  if (connect(link, reinterpret_cast<const sockaddr*>(&peer), sizeof peer) != 0) {
    close(link);
    throw std::runtime_error("cannot connect to " + address);
  }
  send(link, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  std::string reply;
  std::array<char, 4096> block{};
  ssize_t count = 0;
  while ((count = recv(link, block.data(), block.size(), 0)) > 0) reply.append(block.data(), count);
  const bool timed_out = count < 0 && errno == EAGAIN;
  close(link);
  if (timed_out) throw std::runtime_error(address + " did not hang up");
  return reply;
}

double scrape(const std::string& url, const std::string& name) {
  const std::string page = exchange_bytes(url, "GET /metrics HTTP/1.0\r\n\r\n");
  return metric(page, name);
}

}  // namespace weft::test
