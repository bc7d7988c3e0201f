// Memory for large maps. A freed one waits in a short list for the next of about its size.
//
// glibc would hand it back to the system, and faulting it in again takes a tenth of a backbone's pass and a quarter of
// a segmenter's. Changing that is for the process's owner to decide. So the list serves our own kernels' results, and
// other tensors only in a thread that asks for it, for as long as it does.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>

namespace mmcyclemlp {

class Recycler final : public c10::Allocator {
 public:
  static constexpr size_t MIN_BYTES = 128 << 10;  // glibc reuses smaller blocks itself.
  static constexpr size_t IDLE_BYTES_FOR_KERNELS = 64 << 20;
  static constexpr size_t IDLE_BYTES_FOR_MODELS = 512 << 20;

  // It is never destroyed, since tensors may outlive the library's statics.
  static Recycler& instance() {
    static Recycler* recycler = new Recycler;
    return *recycler;
  }

  // Whether this thread's large tensors are recycled now.
  static bool& is_on() {
    static thread_local bool on = false;
    return on;
  }

  // Stands before torch's allocator from now on, and passes on to it whatever is not to be recycled.
  void serve_all_tensors() {
    if (max_idle_bytes.exchange(IDLE_BYTES_FOR_MODELS) != IDLE_BYTES_FOR_MODELS) {
      c10::SetCPUAllocator(this);
    }
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (!is_on() || bytes < MIN_BYTES || bytes > max_idle_bytes / 2) {
      return standard->allocate(bytes);
    }
    void* data = take(bytes);
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, &on_free, c10::kCPU};
  }

  // oneDNN frees by pointer alone, whichever allocator its memory came from.
  c10::DeleterFnPtr raw_deleter() const override { return &on_free; }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  struct Block {
    void* data;
    size_t bytes;
  };

  // A child of a fork must not inherit a lock that another thread holds.
  Recycler() {
    const auto unlock = [] { instance().mutex.unlock(); };
    pthread_atfork([] { instance().mutex.lock(); }, unlock, unlock);
  }

  static void on_free(void* data) {
    if (!instance().put(data)) {
      instance().standard->raw_deallocate(data);
    }
  }

  // The latest idle block that is large enough, and at most a quarter larger, or else a new one.
  void* take(size_t bytes) {
    const std::lock_guard lock(mutex);
    const auto fits = [=](const Block& block) { return bytes <= block.bytes && block.bytes <= bytes + bytes / 4; };
    const auto found = std::find_if(idle.begin(), idle.end(), fits);
    const Block block = found == idle.end() ? Block{c10::alloc_cpu(bytes), bytes} : *found;
    if (found != idle.end()) {
      idle.erase(found);
      idle_bytes -= block.bytes;
    }
    in_use[block.data] = block.bytes;
    return block.data;
  }

  // Returns whether the block was ours.
  bool put(void* data) {
    const std::lock_guard lock(mutex);
    const auto entry = in_use.extract(data);
    if (entry.empty()) {
      return false;
    }
    c10::profiledCPUMemoryReporter().Delete(data);
    idle.push_front({data, entry.mapped()});
    idle_bytes += entry.mapped();
    while (idle_bytes > max_idle_bytes) {
      c10::free_cpu(idle.back().data);
      idle_bytes -= idle.back().bytes;
      idle.pop_back();
    }
    return true;
  }

  c10::Allocator* const standard = c10::GetCPUAllocator();
  std::atomic<size_t> max_idle_bytes = IDLE_BYTES_FOR_KERNELS;
  std::mutex mutex;
  std::unordered_map<void*, size_t> in_use;
  std::deque<Block> idle;  // The latest first.
  size_t idle_bytes = 0;
};

// Sets whether all of this thread's large tensors are recycled. Returns whether they were.
inline bool recycle_tensors(bool on) {
  Recycler::instance().serve_all_tensors();
  return std::exchange(Recycler::is_on(), on);
}

// An uninitialised, contiguous float32 tensor.
inline at::Tensor empty_map(at::IntArrayRef sizes) {
  const bool was_on = std::exchange(Recycler::is_on(), true);
  const auto restore = c10::make_scope_exit([=] { Recycler::is_on() = was_on; });
  const c10::DispatchKeySet cpu(c10::DispatchKey::CPU);
  return at::detail::empty_generic(sizes, &Recycler::instance(), cpu, at::kFloat, {});
}

}  // namespace mmcyclemlp
