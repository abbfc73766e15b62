#include "monitoring/targets.hpp"

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <vector>

#include "monitoring/instruments.hpp"

namespace weft::monitoring {
namespace {

struct Addresses {
  std::mutex mutex;
  std::vector<std::string> own;
  std::map<std::string, std::string> by_node;
};

// Never destroyed, like the metrics.
Addresses& addresses() {
  static auto* const only = new Addresses;
  return *only;
}

}  // namespace

std::string own_metrics_address() {
  const std::scoped_lock lock(addresses().mutex);
  return addresses().own.empty() ? "" : addresses().own.front();
}

void add_own_address(const std::string& address) {
  const std::scoped_lock lock(addresses().mutex);
  addresses().own.push_back(address);
}

void remove_own_address(const std::string& address) {
  const std::scoped_lock lock(addresses().mutex);
  std::erase(addresses().own, address);
}

void set_target(const std::string& node, const std::string& address) {
  const std::scoped_lock lock(addresses().mutex);
  auto& by_node = addresses().by_node;
  if (by_node.size() < max_node_values || by_node.contains(node)) by_node[node] = address;
}

std::string targets_page() {
  using Json = nlohmann::json;
  Json page = Json::array();
  const std::scoped_lock lock(addresses().mutex);
  for (const auto& [node, address] : addresses().by_node) {
    page.push_back({{"targets", Json::array({address})}, {"labels", {{"node", node}}}});
  }
  return page.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace weft::monitoring
