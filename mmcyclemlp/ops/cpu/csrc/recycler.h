// Memory for the maps that blocks return. A freed map waits in a short list for the next one of its size.
//
// glibc would hand it back to the system, and faulting it in again takes a tenth of a pass at 512x512. Changing that
// is for the process's owner to decide.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <deque>
#include <mutex>

namespace mmcyclemlp {

class Recycler final : public c10::Allocator {
 public:
  static constexpr size_t MIN_BYTES = 128 << 10;  // glibc reuses smaller blocks itself.
  static constexpr size_t MAX_IDLE_BYTES = 64 << 20;

  // It is never destroyed, since tensors may outlive the library's statics.
  static Recycler& instance() {
    static Recycler* recycler = new Recycler;
    return *recycler;
  }

  c10::DataPtr allocate(size_t bytes) override {
    Block* block = new Block{take(bytes), bytes};
    c10::profiledCPUMemoryReporter().New(block->data, bytes);
    return {block->data, block, &on_free, c10::kCPU};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  struct Block {
    void* data;
    size_t bytes;
  };

  static void on_free(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    c10::profiledCPUMemoryReporter().Delete(block->data);
    instance().put(*block);
  }

  void* take(size_t bytes) {
    const std::lock_guard lock(mutex);
    const auto found = std::find_if(idle.begin(), idle.end(), [&](const Block& block) { return block.bytes == bytes; });
    if (found == idle.end()) {
      return c10::alloc_cpu(bytes);
    }
    void* data = found->data;
    idle.erase(found);
    idle_bytes -= bytes;
    return data;
  }

  void put(const Block& block) {
    const std::lock_guard lock(mutex);
    idle.push_front(block);
    idle_bytes += block.bytes;
    while (idle_bytes > MAX_IDLE_BYTES) {
      c10::free_cpu(idle.back().data);
      idle_bytes -= idle.back().bytes;
      idle.pop_back();
    }
  }

  std::mutex mutex;
  std::deque<Block> idle;  // The latest first.
  size_t idle_bytes = 0;
};

// An uninitialised, contiguous float32 tensor.
inline at::Tensor empty_map(at::IntArrayRef sizes) {
  const size_t bytes = c10::multiply_integers(sizes) * sizeof(float);
  const bool is_recycled = Recycler::MIN_BYTES <= bytes && bytes <= Recycler::MAX_IDLE_BYTES / 2;
  c10::Allocator* allocator = is_recycled ? &Recycler::instance() : c10::GetCPUAllocator();
  return at::detail::empty_generic(sizes, allocator, c10::DispatchKeySet(c10::DispatchKey::CPU), at::kFloat, {});
}

}  // namespace mmcyclemlp
