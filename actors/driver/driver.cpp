#include "actors/driver/driver.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "actors/driver/backward.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/cell.hpp"

namespace weft::actors {
namespace {

using detail::Slot;
using Lock = Dispatcher::Lock;

template <class T>
T answer_as(Message answer, const Contact& node) {
  if (auto* wanted = std::get_if<T>(&answer)) return std::move(*wanted);
  throw Error(node.name + " gave the wrong kind of answer");
}

/// An instruction's size for batching. An op with very many inputs counts for more, which keeps a
/// batch within a message's limit.
std::size_t bytes_counted(const detail::Instruction& instruction) {
  return 128 * instruction.inputs.size();
}

bool calls_a_model(const detail::Share& share) {
  return std::ranges::count(share.forward.instructions, Op::call, &detail::Instruction::op) > 0;
}

/// Records, by transfer id, the size of each gradient that the share will send. It equals the size
/// of the value that the forward pass received.
void add_gradient_sizes(const detail::Share& share, std::map<Id, std::size_t>& sizes) {
  for (const detail::Instruction& instruction : share.forward.instructions) {
    if (instruction.op != Op::receive) continue;
    const detail::Settings settings{instruction.attributes};
    sizes[static_cast<Id>(settings.integer(0))] =
        detail::Spec{settings.dtype(1), settings.shape(2)}.bytes();
  }
}

}  // namespace

/// The program's side of a backward pass on nodes. The Backward actor is the other side.
class Driver::Pass final : public detail::Pass {
 public:
  Pass(Driver& driver, std::vector<std::pair<Place, detail::Share>> shares,
       const std::vector<detail::Crossing>& crossings)
      : driver_(driver),
        dispatcher_(driver.dispatcher_),
        conversation_(driver.router_->new_actor()) {
    if (crossings.size() > Assignment::max_edges) {
      throw Error(fmt::format("backward: the graph has over {} moves", Assignment::max_edges));
    }
    std::vector<Backward::Part> parts;
    std::map<std::pair<Peer, Device>, std::size_t> index;
    std::map<Id, std::size_t> sizes;
    for (auto& [place, share] : shares) {
      add_gradient_sizes(share, sizes);
      if (calls_a_model(share)) undecided_.push_back(place);
      index[{contact_of(place).peer, place.device()}] = parts.size();
      parts.push_back({contact_of(place), {place.device(), encode_share(std::move(share))}});
    }
    const auto assignment_at = [&](const Place& place) -> Assignment& {
      return parts[index.at({contact_of(place).peer, place.device()})].assignment;
    };

    Lock lock = dispatcher_.lock();
    for (const auto& [transfer, from, to] : crossings) {
      Route route = via_driver;
      if (from.is_home() && to.is_home()) continue;
      if (from.is_home()) {
        unsent_.emplace(transfer, to);
      } else if (to.is_home()) {
        unreceived_.emplace(transfer, from);
        dispatcher_.expect(lock, contact_of(from), transfer, sizes[transfer]);
      } else {
        route = dispatcher_.route(lock, contact_of(from), contact_of(to));
        if (route == via_driver) {
          dispatcher_.relay(lock, transfer, contact_of(from), contact_of(to), sizes[transfer]);
        }
      }
      if (!from.is_home()) assignment_at(from).sends.push_back({transfer, route});
      if (!to.is_home()) assignment_at(to).receives.push_back({transfer, route});
    }
    // Queue all under one lock, so that the passes of two threads are in the same order on every
    // node.
    number_ = detail::next_id();
    for (const auto& [place, share] : shares) {
      dispatcher_.push(lock, place, Await{conversation_});
      streams_.push_back(stream_at(place));
    }
    dispatcher_.flush(lock);
    lock.unlock();

    deadline_ = dispatcher_.deadline();
    const auto decide = [&dispatcher = dispatcher_,
                         verdict = verdict_](std::optional<Failure> failure) {
      const Lock held = dispatcher.lock();
      *verdict = {true, std::move(failure)};
      dispatcher.notify();
    };
    try {
      driver.environment_.start(
          driver.router_, conversation_,
          std::make_unique<Backward>(conversation_, std::move(parts), deadline_, decide),
          ThreadPool::messaging);
      driver.router_->post(conversation_, pack(conversation_, Nudge{}));
    } catch (const Error& error) {
      decide(Failure{error.what()});
    }
  }

  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  ~Pass() override {
    const Slot abandoned{{}, detail::make_fault("the pass was abandoned")};
    while (!unsent_.empty()) send(unsent_.begin()->first, abandoned);
    settle(false);
    Lock lock = dispatcher_.lock();
    for (const auto& [transfer, from] : unreceived_) dispatcher_.abandon(lock, transfer);
  }

  void send(Id transfer, Slot gradient) override {
    dispatcher_.send(contact_of(unsent_.at(transfer)).peer,
                     Transfer{via_driver, transfer, std::move(gradient)});
    unsent_.erase(transfer);
  }

  Slot receive(Id transfer) override {
    const Place from = std::move(unreceived_.extract(transfer).mapped());
    const Contact& node = contact_of(from);
    try {
      Lock lock = dispatcher_.lock();
      return answer_as<Transfer>(dispatcher_.await(lock, node, transfer, deadline_), node).slot;
    } catch (const Error& error) {
      return {{}, detail::make_fault(error.what())};
    }
  }

  std::optional<Failure> finish() override {
    Lock lock = dispatcher_.lock();
    // No deadline here: the Backward actor enforces it, and always decides.
    if (!dispatcher_.wait(lock, never, [&] { return verdict_->decided; })) {
      return Failure{"the wait for the nodes was interrupted"};
    }
    std::optional<Failure> failure = verdict_->failure;
    if (failure) {
      failure->message = driver_.acknowledge(lock, failure->message, deadline_);
    } else {
      for (const StreamKey& stream : streams_) driver_.steps_.confirm(stream, number_);
    }
    return failure;
  }

  void commit() override { settle(true); }

 private:
  struct Verdict {
    bool decided = false;
    std::optional<Failure> failure;
  };

  void settle(bool commit) {
    const std::vector<Place> places = std::exchange(undecided_, {});
    Lock lock = dispatcher_.lock();
    for (const Place& place : places) {
      dispatcher_.push(lock, place, Settle{conversation_, commit});
      if (commit) driver_.serving_.insert(stream_at(place));
    }
  }

  Driver& driver_;
  Dispatcher& dispatcher_;
  Conversation conversation_;
  /// Greater than the number of every earlier optimiser step in the pass's streams.
  Id number_ = 0;
  std::vector<StreamKey> streams_;
  Time deadline_;
  /// Guarded by the dispatcher's lock.
  std::shared_ptr<Verdict> verdict_ = std::make_shared<Verdict>();
  std::map<Id, Place> unsent_;
  std::map<Id, Place> unreceived_;
  std::vector<Place> undecided_;  ///< The places whose served models wait for a Settle.
};

Driver::Driver(std::shared_ptr<Router> router, Environment& environment, DriverTimeouts timeouts)
    : router_(std::move(router)),
      environment_(environment),
      dispatcher_(router_, environment, timeouts) {
  environment.start(router_, front_actor, dispatcher_.make_front_actor(), ThreadPool::messaging);
}

void Driver::run(const Place& place, detail::Instruction instruction) {
  const std::size_t bytes = bytes_counted(instruction);
  queue(place, std::move(instruction), bytes);
}

void Driver::put(const Place& place, Id id, detail::Array array) {
  const std::size_t bytes = array.spec.bytes();
  check_tensor_bytes(bytes);
  check_fits(place, bytes, bytes);
  queue(place, Put{id, {std::move(array)}}, bytes);
}

void Driver::move(const Place& from, Id source, const detail::Spec& spec, const Place& to,
                  Id copy) {
  const Contact& sender = contact_of(from);
  const Contact& receiver = contact_of(to);
  check_fits(to, spec.bytes(), spec.bytes());
  Lock lock = dispatcher_.lock();
  const Route route = dispatcher_.route(lock, sender, receiver);
  dispatcher_.check(lock, sender);
  dispatcher_.check(lock, receiver);
  const Id transfer = detail::next_id();
  if (route == via_driver) dispatcher_.relay(lock, transfer, sender, receiver, spec.bytes());
  if (receivers_.try_emplace(stream_at(to), to.host()).second) {
    std::erase_if(receivers_, [](const auto& entry) { return entry.second.expired(); });
  }
  dispatcher_.push(lock, from, Send{source, transfer, route});
  dispatcher_.push(lock, to, Receive{copy, transfer, route, spec}, spec.bytes());
  dispatcher_.make_room(lock, from);
  dispatcher_.make_room(lock, to);
}

void Driver::commit(std::vector<std::pair<Place, detail::Instruction>> commits,
                    const std::optional<detail::OptimizerStep>& step) {
  std::vector<Place> places;
  places.reserve(commits.size());
  for (const auto& [place, instruction] : commits) places.push_back(place);
  Lock lock = dispatcher_.lock();
  for (const Place& place : places) {
    try {
      dispatcher_.make_room(lock, place);
    } catch (const Error&) {
      if (!dispatcher_.loss(lock, contact_of(place))) throw;
    }
  }
  const Id number = step ? detail::next_id() : 0;
  if (step) steps_.add(number, *step, places);
  for (auto& [place, instruction] : commits) {
    instruction.attributes[1] = static_cast<std::int64_t>(number);
    const std::size_t bytes = bytes_counted(instruction);
    dispatcher_.push(lock, place, std::move(instruction), bytes);
  }
}

void Driver::release(const Place& place, Id id) noexcept {
  Lock lock = dispatcher_.lock();
  dispatcher_.free(lock, place, id);
}

detail::Array Driver::get(const Place& place, Id id, const detail::Spec& spec) {
  return expect(read(place, id, spec.bytes()), spec).value();
}

bool Driver::has_failed(const Place& place, Id id) {
  const Contact& node = contact_of(place);
  const Id transfer = detail::next_id();
  Lock lock = dispatcher_.lock();
  dispatcher_.expect(lock, node, transfer);
  dispatcher_.push(lock, place, Send{id, transfer});
  Message answer = dispatcher_.await(lock, node, transfer, dispatcher_.deadline());
  return answer_as<Transfer>(std::move(answer), node).slot.fault != nullptr;
}

bool Driver::is_lost(const Place& place) {
  Lock lock = dispatcher_.lock();
  return dispatcher_.loss(lock, contact_of(place)).has_value();
}

void Driver::drop_failures_of_lost_nodes() {
  Lock lock = dispatcher_.lock();
  const auto receivers = receivers_;
  lock.unlock();
  for (const auto& [stream, weak] : receivers) {
    const Place place(weak.lock(), stream.second);
    if (place.is_home() || is_lost(place)) continue;
    try {
      sync(place);
    } catch (const Error& error) {
      if (std::string_view(error.what()).find(" was lost") == std::string_view::npos) throw;
    }
  }
}

std::unique_ptr<detail::Pass> Driver::start(std::vector<std::pair<Place, detail::Share>> shares,
                                            const std::vector<detail::Crossing>& crossings) {
  return std::make_unique<Pass>(*this, std::move(shares), crossings);
}

Tensor Driver::open(const Place& place, const std::string& name, const Port& part) {
  if (!part.shape.is_fixed()) throw Error(place.node() + " lists a tensor of no fixed shape");
  detail::ValueRef value = detail::remote_value({part.dtype, part.shape}, place);
  queue(place, Open{value->id, name, part.name});
  return handle_to(std::move(value));
}

Tensor Driver::upload_plan(const Place& node, const Plan& plan) {
  // A plan may fill a message, so it counts as large enough for a batch of its own.
  constexpr std::size_t alone = std::size_t{4} << 20;
  // A batch that is over a limit would end the link, so encode and check this one first.
  check_fits(node, 0, bytes_of(pack(front_actor, Steps{cpu(), {Bring{0, plan}}}).arrays));
  detail::ValueRef value = detail::remote_value({DType::uint8, {0}}, node);
  queue(node, Bring{value->id, plan, detail::current_seed()}, alone);
  return handle_to(std::move(value));
}

Catalogue Driver::describe(const Place& node) {
  const Contact& contact = contact_of(node);
  const Id request = detail::next_id();
  Lock lock = dispatcher_.lock();
  dispatcher_.expect(lock, contact, request);
  dispatcher_.send(contact.peer, Describe{request});
  return answer_as<Catalogue>(dispatcher_.await(lock, contact, request, dispatcher_.deadline()),
                              contact);
}

void Driver::sync(const Place& place) {
  read(place, 0).value();
}

void Driver::probe(const Place& place) {
  try {
    sync(place);
  } catch (const Error&) {
    Lock lock = dispatcher_.lock();
    dispatcher_.close(lock, place);
    throw;
  }
}

void Driver::sync_node(const Place& node, bool busy) {
  Lock lock = dispatcher_.lock();
  std::vector<Device> devices = dispatcher_.devices(lock, contact_of(node), busy);
  lock.unlock();
  if (devices.empty() && !busy) devices.push_back(cpu());
  for (const Device device : devices) sync({node.host(), device});
}

void Driver::await_served_steps() {
  constexpr Duration longest{10'000};
  Lock lock = dispatcher_.lock();
  if (serving_.empty()) return;
  dispatcher_.acknowledge(lock, "", std::exchange(serving_, {}), environment_.now() + longest);
}

void Driver::check_fits(const Place& place, std::size_t largest, std::size_t total) {
  // For small tensors, sending them and being refused costs less than asking for the limits.
  constexpr std::size_t large = std::size_t{16} << 20;
  if (total < large) return;
  const Peer peer = contact_of(place).peer;
  Lock lock = dispatcher_.lock();
  if (!limits_.contains(peer)) {
    lock.unlock();
    const Catalogue answer = describe(place);
    lock.lock();
    limits_[peer] = {answer.tensor_bytes, answer.driver_bytes};
  }
  const auto [tensor_bytes, driver_bytes] = limits_.at(peer);
  if (driver_bytes == 0) return;
  check_tensor_fits(largest, tensor_bytes, driver_bytes);
  if (total <= driver_bytes) return;
  throw Error(fmt::format("tensors of {} bytes together are over the quota of {} on {}", total,
                          driver_bytes, place.node()));
}

void Driver::queue(const Place& place, Step step, std::size_t bytes) {
  Lock lock = dispatcher_.lock();
  dispatcher_.check(lock, contact_of(place));
  dispatcher_.push(lock, place, std::move(step), bytes);
  dispatcher_.make_room(lock, place);
}

Slot Driver::read(const Place& place, Id value, std::size_t bytes) {
  const Contact& node = contact_of(place);
  Lock lock = dispatcher_.lock();
  const Id transfer = detail::next_id();
  const Time deadline = dispatcher_.deadline();
  dispatcher_.expect(lock, node, transfer, bytes);
  dispatcher_.push(lock, place, Send{value, transfer, via_driver, true});
  Slot slot = answer_as<Transfer>(dispatcher_.await(lock, node, transfer, deadline), node).slot;
  if (slot.fault) return {{}, detail::make_fault(acknowledge(lock, *slot.fault, deadline))};
  steps_.confirm(stream_at(place), transfer);
  return slot;
}

std::string Driver::acknowledge(Lock& lock, const std::string& error, Time deadline) {
  const Id number = detail::next_id();
  const std::set<StreamKey> asked = steps_.take_unconfirmed();
  return steps_.explain(error, number, asked,
                        dispatcher_.acknowledge(lock, error, asked, deadline));
}

}  // namespace weft::actors
