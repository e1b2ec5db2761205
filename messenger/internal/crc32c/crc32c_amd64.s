//go:build !purego

#include "textflag.h"

// Each 16-byte lane is a polynomial. Multiplying its halves by x^(n+31) and
// x^(n-33), modulo the CRC's own, moves it n bits ahead with the same remainder.
DATA ahead256<>+0(SB)/8, $0xdcb17aa4
DATA ahead256<>+8(SB)/8, $0xb9e02b86
GLOBL ahead256<>(SB), RODATA|NOPTR, $16

DATA ahead64<>+0(SB)/8, $0x740eef02
DATA ahead64<>+8(SB)/8, $0x9e4addf8
GLOBL ahead64<>(SB), RODATA|NOPTR, $16

// FOLD moves lanes ahead by the distance in Z4, and adds next to them.
#define FOLD(lanes, next) \
	VPCLMULQDQ $0x00, Z4, lanes, Z5; \
	VPCLMULQDQ $0x11, Z4, lanes, lanes; \
	VPTERNLOGQ $0x96, next, Z5, lanes

// FINISH continues the sum in AX over one lane.
#define FINISH(lane) \
	VEXTRACTI32X4 $lane, Z0, X1; \
	VMOVQ X1, BX; \
	VPEXTRQ $1, X1, DX; \
	CRC32Q BX, AX; \
	CRC32Q DX, AX

// func Update(sum uint32, p []byte) uint32
TEXT ·Update(SB), NOSPLIT, $0-36
	MOVL sum+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	CMPQ CX, $256
	JAE  long
	CMPB ·hasCRC32(SB), $0
	JEQ  portable

sixteens:
	SUBQ   $16, CX
	JB     eight

sixteen:
	CRC32Q (SI), AX
	CRC32Q 8(SI), AX
	ADDQ   $16, SI
	SUBQ   $16, CX
	JAE    sixteen

eight:
	TESTB  $8, CX
	JZ     four
	CRC32Q (SI), AX
	ADDQ   $8, SI

four:
	TESTB  $4, CX
	JZ     two
	CRC32L (SI), AX
	ADDQ   $4, SI

two:
	TESTB  $2, CX
	JZ     one
	CRC32W (SI), AX
	ADDQ   $2, SI

one:
	TESTB  $1, CX
	JZ     done
	CRC32B (SI), AX

done:
	MOVL AX, ret+32(FP)
	RET

portable:
	JMP ·portable(SB)

long:
	CMPB ·hasFolding(SB), $0
	JEQ  portable

	VMOVD     AX, X0
	VPXORQ    (SI), Z0, Z0
	VMOVDQU64 64(SI), Z1
	VMOVDQU64 128(SI), Z2
	VMOVDQU64 192(SI), Z3
	ADDQ      $256, SI
	SUBQ      $512, CX
	JB        gather
	VBROADCASTI32X4 ahead256<>(SB), Z4

block:
	FOLD(Z0, (SI))
	FOLD(Z1, 64(SI))
	FOLD(Z2, 128(SI))
	FOLD(Z3, 192(SI))
	ADDQ $256, SI
	SUBQ $256, CX
	JAE  block

gather:
	VBROADCASTI32X4 ahead64<>(SB), Z4
	FOLD(Z0, Z1)
	FOLD(Z0, Z2)
	FOLD(Z0, Z3)
	ADDQ $256, CX

line:
	CMPQ CX, $64
	JB   finish
	FOLD(Z0, (SI))
	ADDQ $64, SI
	SUBQ $64, CX
	JMP  line

finish:
	XORL AX, AX
	FINISH(0)
	FINISH(1)
	FINISH(2)
	FINISH(3)
	VZEROUPPER
	JMP sixteens
